#include <algorithm>

#include "graph/builder_capture.hpp"
#include "tenure/device.hpp"
#include "tenure/graph_builder.hpp"

namespace tenure {

using namespace detail;

namespace {

using Stage = BuilderCapture::Stage;

class Builder final : public Resource {
 public:
  // The caller holds the capture's table.
  Builder(BuilderCapture& capture, StreamImpl& target)
      : Resource(target.context()), capture(capture), table(capture.table), target(target) {
    keep(capture);
    keep(table);
    // An alias, so that the builder outlasts a close() of the stream.
    const auto made = make<StreamImpl>(target);
    keep(*made);
    alias = made.get();
  }

  const char* kind() const noexcept override { return "GraphBuilder"; }
  bool is_branch() const noexcept { return &target != &capture.origin; }
  void require_primary(const char* action) const {
    if (is_branch()) throw Error(cat("a branch of a split cannot ", action, "; join() it to the first one"));
  }

  BuilderCapture& capture;
  GraphTable& table;
  StreamImpl& target;
  StreamImpl* alias = nullptr;

 private:
  void release_without_context() override { Access::close_quietly(*alias); }
  void release() override {
    Access::close_quietly(*alias);
    if (!is_branch()) return capture.abort();
    if (capture.stage != BuilderCapture::Stage::active) return;
    // A stream with work that has not been joined stays until the driver has judged the capture.
    const TableLock lock(table);
    if (std::ranges::find(capture.branches, &target) != capture.branches.end()) capture.keep(target);
  }
};

GraphBuilder builder_of(BuilderCapture& capture, StreamImpl& stream) {
  const auto builder = make<Builder>(capture, stream);
  auto handle = to_handle<GraphBuilder>(*builder);
  BuilderAccess::as_stream(handle) = to_handle<Stream>(*builder->alias);
  return handle;
}

GraphBuilder builder_of(const NodeRef& graph, StreamImpl& stream) {
  return builder_of(*make<BuilderCapture>(graph, stream), stream);
}

// The graph that a builder has finished.
NodeRef finished(const GraphBuilder& handle, const char* action) {
  const auto builder = acquire<Builder>(handle);
  builder->require_primary(action);
  const Stage stage = builder->capture.stage;
  if (stage == Stage::failed) throw Error("this builder's capture has failed, so it has no graph");
  if (stage != Stage::ended) throw Error("this builder has not finished building; call end_building() first");
  return builder->capture.ref();
}

// Where the builder's next node goes, for adding one by hand. Nothing else is captured there meanwhile.
class Frontier {
 public:
  explicit Frontier(Builder& builder, GraphTable* other = nullptr)
      : builder_(builder),
        scope_(builder.context()),
        paused_(builder.target.queue().pause()),
        lock_(builder.table, other != nullptr ? *other : builder.table, nullptr),
        info_(builder.target.queue().flushed()) {
    if (builder.capture.stage == Stage::active && info_.status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
      throw Error("an earlier error has invalidated this builder's capture");
    if (!builder.capture.includes(info_)) throw Error("this builder is not building");
  }

  GraphTable::Dependencies after() const noexcept { return info_.frontier; }
  Garbage& garbage() noexcept { return garbage_; }
  void move_to(GraphTable::Index added) {
    CUgraphNode node = builder_.table.node(added);
    const CUresult code = cu::StreamUpdateCaptureDependencies.attempt(
        builder_.target.queue().flushed(), &node, nullptr, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    if (code != CUDA_SUCCESS && cu::GraphDestroyNode.attempt(node) == CUDA_SUCCESS)
      builder_.table.erase(added, garbage_);
    cu::StreamUpdateCaptureDependencies.check(code);
  }

 private:
  Builder& builder_;
  Garbage garbage_;  // It is dropped after the queue is unlocked, which the TableLock's own would not be.
  DriverScope scope_;
  std::unique_lock<std::mutex> paused_;
  TableLock lock_;
  CaptureInfo info_;
};

std::vector<Hold<StreamImpl>> create_streams(ContextState& context, std::size_t count) {
  std::vector<Hold<StreamImpl>> streams;
  while (streams.size() < count) streams.push_back(StreamImpl::create(context, StreamOptions{}));
  return streams;
}

std::vector<GraphBuilder> add_conditional(const GraphBuilder& handle, const GraphCondition& condition,
                                          GraphConditionalType type, unsigned count) {
  const auto builder = acquire<Builder>(handle);
  GraphTable& table = builder->table;
  NodeParams params = conditional_params(builder->context(), condition, type, count);
  const auto streams = create_streams(*builder->context(), count);
  std::vector<NodeRef> bodies;
  {
    Frontier frontier(*builder);
    const GraphTable::Index node = table.add_conditional(builder->capture.graph, frontier.after(), params,
                                                         condition, frontier.garbage());
    frontier.move_to(node);
    for (GraphTable::Index body = table[node].first; body != GraphTable::kNone; body = table[body].next)
      bodies.emplace_back(table, body, table[body].serial);
  }
  std::vector<GraphBuilder> builders;
  builders.reserve(count);
  for (const NodeRef& body : bodies) builders.push_back(builder_of(body, *streams[builders.size()]));
  return builders;
}

}  // namespace

GraphBuilder Stream::create_graph_builder() const {
  const auto stream = StreamImpl::resolve(*this);
  const auto table = make<GraphTable>();
  return builder_of({*table, GraphTable::kRoot, (*table)[GraphTable::kRoot].serial}, *stream);
}

GraphBuilder Device::create_graph_builder() const { return create_stream().create_graph_builder(); }

Stream GraphBuilder::stream() const { return alias_of(acquire<Builder>(*this)->target); }

GraphBuilder::operator const Stream&() const {
  if (const auto& builder = peek<Builder>(*this); builder.is_closed()) [[unlikely]]
    builder.throw_closed();
  return as_stream_;
}

GraphBuilder GraphBuilder::begin_building(CaptureMode mode) const {
  const auto builder = acquire<Builder>(*this);
  builder->require_primary("begin building");
  builder->capture.begin(static_cast<CUstreamCaptureMode>(mode));
  return *this;
}

GraphBuilder GraphBuilder::end_building() const {
  const auto builder = acquire<Builder>(*this);
  builder->require_primary("end the building");
  builder->capture.end();
  return *this;
}

bool GraphBuilder::is_building() const {
  const auto builder = acquire<Builder>(*this);
  const TableLock lock(builder->table, builder->context());
  if (builder->capture.stage != Stage::active) return false;
  const CaptureInfo info(builder->target.queue().flushed());
  if (info.status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
    throw Error("an earlier error has invalidated this builder's capture; close it, and create another");
  return builder->capture.includes(info);
}

Graph GraphBuilder::complete(const GraphCompleteOptions& options) const {
  return instantiate(finished(*this, "be completed"), options);
}

void Graph::update(const GraphBuilder& source) const {
  const auto builder = acquire<Builder>(source);
  if (builder->capture.stage < Stage::ended)
    throw std::invalid_argument("the builder to update from has not finished building");
  detail::update(*this, finished(source, "be a graph's update"));
}

GraphDefinition GraphBuilder::graph_definition() const {
  const auto builder = acquire<Builder>(*this);
  const BuilderCapture& capture = builder->capture;
  const bool is_empty_body = capture.graph != GraphTable::kRoot && builder->capture.stage == Stage::fresh;
  const LockedNodeRef locked(is_empty_body ? capture.ref() : finished(*this, "give its definition"));
  return GraphAccess::definition(*locked.table, locked.index);
}

void GraphBuilder::debug_dot_print(const std::string& path, const GraphDebugPrintOptions& options) const {
  detail::debug_dot_print(finished(*this, "be printed"), path, options);
}

std::vector<GraphBuilder> GraphBuilder::split(std::size_t count) const {
  if (count < 2) throw std::invalid_argument(cat("a split needs at least 2 branches, got ", count));
  require_few_branches(count);
  const auto builder = acquire<Builder>(*this);
  if (!is_building()) throw Error("this builder is not building");
  const Event fork = stream().record();
  std::vector<GraphBuilder> branches{*this};
  for (const auto& stream : create_streams(*builder->context(), count - 1)) {
    branches.push_back(builder_of(builder->capture, *stream));
    branches.back().stream().wait(fork);
    const TableLock lock(builder->table);
    builder->capture.branches.push_back(stream.get());
  }
  return branches;
}

GraphBuilder GraphBuilder::join(const std::vector<GraphBuilder>& branches) {
  if (branches.size() < 2)
    throw std::invalid_argument(cat("a join needs at least 2 builders, got ", branches.size()));
  const auto primary = std::ranges::find_if_not(branches, &GraphBuilder::is_join_required);
  const GraphBuilder& survivor = primary != branches.end() ? *primary : branches.front();
  const auto builder = acquire<Builder>(survivor);
  for (const GraphBuilder& branch : branches) {
    if (&acquire<Builder>(branch)->capture != &builder->capture)
      throw std::invalid_argument("cannot join a builder of another graph: all must come from its splits");
    if (!branch.is_building()) throw Error("cannot join a builder that is not building");
  }
  for (const GraphBuilder& branch : branches) {
    if (branch != survivor) survivor.stream().wait(branch.stream());
  }
  for (const GraphBuilder& branch : branches) {
    if (branch == survivor) continue;
    {
      const TableLock lock(builder->table);
      std::erase(builder->capture.branches, &peek<Builder>(branch).target);
    }
    branch.close();
  }
  return survivor;
}

bool GraphBuilder::is_join_required() const { return acquire<Builder>(*this)->is_branch(); }

void GraphBuilder::callback(HostFunction function) const {
  if (!is_building()) throw Error("this builder is not building");
  stream().callback(std::move(function));
}

void GraphBuilder::embed(const GraphBuilder& child) const {
  const auto builder = acquire<Builder>(*this);
  if (acquire<Builder>(child)->capture.stage < Stage::ended)
    throw std::invalid_argument("the builder to embed has not finished building");
  if (!is_building()) throw std::invalid_argument("the builder to embed in is not building");
  const NodeRef source = finished(child, "be embedded");
  Frontier frontier(*builder, source.table.get());
  source.require_valid();
  frontier.move_to(builder->table.embed(builder->capture.graph, frontier.after(), *source.table, source.index,
                                        frontier.garbage()));
}

GraphCondition GraphBuilder::create_condition(std::optional<unsigned> default_value) const {
  const auto builder = acquire<Builder>(*this);
  const Frontier frontier(*builder);
  return builder->table.create_condition(builder->capture.graph, *builder->context(), default_value);
}

GraphBuilder GraphBuilder::if_then(const GraphCondition& condition) const {
  return add_conditional(*this, condition, GraphConditionalType::if_, 1).front();
}

std::pair<GraphBuilder, GraphBuilder> GraphBuilder::if_else(const GraphCondition& condition) const {
  const auto bodies = add_conditional(*this, condition, GraphConditionalType::if_, 2);
  return {bodies[0], bodies[1]};
}

GraphBuilder GraphBuilder::while_loop(const GraphCondition& condition) const {
  return add_conditional(*this, condition, GraphConditionalType::while_, 1).front();
}

std::vector<GraphBuilder> GraphBuilder::switch_(const GraphCondition& condition, unsigned count) const {
  return add_conditional(*this, condition, GraphConditionalType::switch_, count);
}

bool GraphBuilder::operator==(const GraphBuilder& other) const noexcept {
  return Access::record(*this) == Access::record(other);
}

}  // namespace tenure
