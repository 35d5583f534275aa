#include "interop/proxy_stream.hpp"

#include <map>

namespace tenure::detail {
namespace {

struct Proxies {
  std::mutex mutex;
  std::map<std::pair<const Timeline*, int>, StreamImpl*> by_timeline_and_device;  // Each is held for good.
};

// A context that we have created may be destroyed, so a proxy is in the device's primary context.
StreamImpl& create_proxy(int device) {
  ContextState& context = ContextState::primary(device);
  CUstream handle = nullptr;
  {
    const DriverScope scope(&context);
    cu::StreamCreateWithPriority(&handle, CU_STREAM_NON_BLOCKING, 0);
  }
  auto proxy = StreamImpl::foreign(StreamImpl::Origin::borrowed, context, handle, Visibility::permanent);
  proxy->timeline().set_presumption(Timeline::Presumption::none);
  return *proxy.leak();
}

}  // namespace

StreamImpl& proxy_of(StreamImpl& stream) {
  auto& proxies = immortal<Proxies>();
  const std::pair<const Timeline*, int> key(&stream.timeline(), stream.context()->device());
  {
    const std::lock_guard lock(proxies.mutex);
    StreamImpl* known = proxies.by_timeline_and_device[key];
    if (known != nullptr && known->context()->recently_alive()) return *known;
  }
  StreamImpl& proxy = create_proxy(key.second);
  const std::lock_guard lock(proxies.mutex);
  proxies.by_timeline_and_device[key] = &proxy;
  return proxy;
}

}  // namespace tenure::detail
