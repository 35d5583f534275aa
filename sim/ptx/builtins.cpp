#include "ptx/builtins.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "ptx/memory.hpp"

namespace sim::ptx {
namespace {

// The memory of one thread.
struct Thread {
  Context& context;
  unsigned lane;

  std::byte* place(const Slot& slot) const {
    return &context.warp->stacks[lane][context.read(kFramePointer)[lane] + slot.offset];
  }
  Word argument(const Call& call, std::size_t index) const {
    Word value = 0;
    std::memcpy(&value, place(call.arguments[index]), call.arguments[index].size);
    return value;
  }
  Word load(Word address, std::size_t size) const {
    Word value = 0;
    std::memcpy(&value, locate(context, Space::generic, address, size, false, lane), size);
    return value;
  }
  std::string string(Word address, std::size_t limit = SIZE_MAX) const {
    if (address == 0) return "(null)";
    std::string text;
    while (text.size() < limit) {
      const auto c = static_cast<char>(load(address++, 1));
      if (c == '\0') break;
      text += c;
    }
    return text;
  }
};

// Formats as the host's printf does, from arguments that are packed with their natural alignment.
class Printer {
 public:
  Printer(Thread thread, std::string_view format, Word arguments)
      : thread_(thread), rest_(format), next_(arguments) {}

  std::string format() {
    while (!rest_.empty()) {
      text_ += take(rest_.find('%'));
      if (!rest_.empty()) convert();
    }
    return std::move(text_);
  }
  std::int32_t arguments_used() const { return used_; }

 private:
  static constexpr int kMaxField = 1 << 16;

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view take_any(std::string_view characters) { return take(rest_.find_first_not_of(characters)); }

  Word argument(std::size_t size) {
    next_ = align_up(next_, size) + size;
    ++used_;
    return thread_.load(next_ - size, size);
  }

  int field() {
    if (rest_.starts_with('*')) {
      take(1);
      return std::clamp(static_cast<int>(argument(4)), -kMaxField, kMaxField);
    }
    int value = 0;
    for (char digit : take_any("0123456789")) value = std::min(value * 10 + (digit - '0'), kMaxField);
    return value;
  }

  template <class... Values>
  void append(const std::string& specification, Values... values) {
    const std::size_t begin = text_.size();
    const int size = std::max(std::snprintf(nullptr, 0, specification.c_str(), values...), 0);
    text_.resize(begin + size);
    std::snprintf(text_.data() + begin, size + 1, specification.c_str(), values...);
  }

  void convert() {
    const std::string_view whole = rest_;
    std::string specification(take(1));
    specification.append(take_any("-+ #0")).append("*");
    const int width = field();
    const int precision = rest_.starts_with('.') && !take(1).empty() ? field() : -1;
    const std::string_view length = take_any("hlzjt");
    const char letter = rest_.empty() ? '\0' : take(1)[0];
    const auto among = [&](std::string_view letters) { return letters.find(letter) != letters.npos; };
    if (among("diouxX")) {
      const unsigned bits = length.empty() ? 32 : length == "h" ? 16 : length == "hh" ? 8 : 64;
      const Type type{among("di") ? Type::signed_int : Type::unsigned_int, static_cast<std::uint8_t>(bits)};
      append(specification + ".*ll" + letter, width, precision,
             static_cast<long long>(type.extend(argument(bits == 64 ? 8 : 4))));
    } else if (among("fFeEgGaA")) {
      append(specification + ".*" + letter, width, precision, std::bit_cast<double>(argument(8)));
    } else if (letter == 'c') {
      append(specification + letter, width, static_cast<int>(argument(4)));
    } else if (letter == 'p') {
      append(specification + letter, width, reinterpret_cast<void*>(argument(8)));
    } else if (letter == 's') {
      append(specification + letter, width,
             thread_.string(argument(8), precision < 0 ? SIZE_MAX : precision).c_str());
    } else {
      text_ += letter == '%' ? "%" : whole.substr(0, whole.size() - rest_.size());
    }
  }

  Thread thread_;
  std::string_view rest_;
  Word next_;
  std::int32_t used_ = 0;
  std::string text_;
};

void print(Context& context, const Call& call, unsigned lane) {
  const Thread thread{context, lane};
  std::int32_t result = -1;
  if (const Word address = thread.argument(call, 0); address != 0) {
    const std::string format = thread.string(address);
    Printer printer(thread, format, thread.argument(call, 1));
    context.machine.print(printer.format());
    result = printer.arguments_used();
  }
  std::memcpy(thread.place(call.results[0]), &result, sizeof result);
}

void fail_assertion(Context& context, const Call& call, unsigned lane) {
  const Thread thread{context, lane};
  const auto text = [&](std::size_t index) { return thread.string(thread.argument(call, index)); };
  stop(Fault::Kind::assertion, lane,
       text(1) + ":" + std::to_string(thread.argument(call, 2)) + ": " + text(3) + ": Assertion `" + text(0) +
           "` failed");
}

void allocate(Context& context, const Call& call, unsigned lane) {
  const Thread thread{context, lane};
  const Word address = context.machine.allocate(thread.argument(call, 0));
  std::memcpy(thread.place(call.results[0]), &address, sizeof address);
}

void deallocate(Context& context, const Call& call, unsigned lane) {
  const Word address = Thread{context, lane}.argument(call, 0);
  if (address == 0) return;
  for (auto& regions : context.regions)
    std::erase_if(regions, [&](const Region& region) { return region.begin == address; });
  context.machine.line = context.instruction().line;
  if (!context.machine.free(address)) stop(Fault::Kind::illegal_address, lane, "illegal call of free");
}

void set_conditional(Context& context, const Call& call, unsigned lane) {
  const Thread thread{context, lane};
  if (!context.machine.set_conditional(thread.argument(call, 0), thread.argument(call, 1))) {
    stop(Fault::Kind::illegal_address, lane,
         "cudaGraphSetConditional with a handle that is not the running graph's");
  }
}

}  // namespace

Builtin find_builtin(const Function& declared) {
  const auto is = [&](std::string_view name, std::vector<Slot> results, std::vector<Slot> arguments) {
    return declared.name == name && declared.accepts({std::move(results), std::move(arguments)});
  };
  constexpr Slot kInt{0, 4};
  constexpr Slot kLong{0, 8};
  if (is("vprintf", {kInt}, {kLong, kLong})) return print;
  if (is("__assertfail", {}, {kLong, kLong, kInt, kLong, kLong})) return fail_assertion;
  if (is("malloc", {kLong}, {kLong})) return allocate;
  if (is("free", {}, {kLong})) return deallocate;
  if (is("cudaGraphSetConditional", {}, {kLong, kInt})) return set_conditional;
  return nullptr;
}

}  // namespace sim::ptx
