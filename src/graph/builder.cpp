#include <algorithm>

#include "graph/builder_capture.hpp"
#include "stream/submission.hpp"
#include "tenure/device.hpp"
#include "tenure/graph_builder.hpp"

namespace tenure {

using namespace detail;

namespace {

using Stage = Session::Stage;

class Builder final : public Resource {
 public:
  // The caller holds the session's tree.
  Builder(Session& session, StreamImpl& target)
      : Resource(target.home, kCallsDriver), session(session), tree(session.tree), target(target) {
    keep(session);
    keep(tree);
    // An alias, so that the builder outlasts a close() of the stream.
    const auto made = make<StreamImpl>(target);
    keep(*made);
    alias = made.get();
  }

  const char* kind() const noexcept override { return "GraphBuilder"; }
  bool is_branch() const noexcept { return &target != &session.origin; }
  void require_primary(const char* action) const {
    if (is_branch()) throw Error(cat("a branch of a split cannot ", action, "; join() it to the first one"));
  }

  Session& session;
  Tree& tree;
  StreamImpl& target;
  StreamImpl* alias = nullptr;

 private:
  void release_without_context() override { Access::close_quietly(*alias); }
  void release() override {
    Access::close_quietly(*alias);
    if (!is_branch()) return session.abort();
    if (session.stage != Session::Stage::active) return;
    // A stream with work that has not been joined stays until the driver has judged the capture.
    const TreeLock lock(tree);
    if (std::ranges::find(session.branches, &target) != session.branches.end()) session.keep(target);
  }
};

GraphBuilder builder_of(Session& session, StreamImpl& stream) {
  const auto builder = make<Builder>(session, stream);
  auto handle = to_handle<GraphBuilder>(*builder);
  BuilderAccess::as_stream(handle) = to_handle<Stream>(*builder->alias);
  return handle;
}

GraphBuilder builder_of(const Place& graph, StreamImpl& stream) {
  return builder_of(*make<Session>(graph, stream), stream);
}

// The graph that a builder has finished.
Place finished(const GraphBuilder& handle, const char* action) {
  const auto builder = acquire<Builder>(handle);
  builder->require_primary(action);
  const Stage stage = builder->session.stage;
  if (stage == Stage::failed) throw Error("this builder's capture has failed, so it has no graph");
  if (stage != Stage::ended) throw Error("this builder has not finished building; call end_building() first");
  return builder->session.place();
}

// Where the builder's next node goes, for adding one by hand. Nothing else is captured there meanwhile.
class Frontier {
 public:
  explicit Frontier(Builder& builder, Tree* other = nullptr)
      : builder_(builder),
        submission_(builder.target),
        lock_(builder.tree, other != nullptr ? *other : builder.tree, nullptr),
        info_(builder.target.handle) {
    if (builder.session.stage == Stage::active && info_.status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
      throw Error("an earlier error has invalidated this builder's capture");
    if (!builder.session.includes(info_)) throw Error("this builder is not building");
  }

  Tree::Dependencies after() const noexcept { return info_.frontier; }
  Garbage& garbage() noexcept { return garbage_; }
  void move_to(Tree::Index added) {
    CUgraphNode node = builder_.tree.node(added);
    const CUresult code = cu::StreamUpdateCaptureDependencies.attempt(builder_.target.handle, &node, nullptr,
                                                                      1, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    if (code != CUDA_SUCCESS && cu::GraphDestroyNode.attempt(node) == CUDA_SUCCESS)
      builder_.tree.erase(added, garbage_);
    cu::StreamUpdateCaptureDependencies.check(code);
  }

 private:
  Builder& builder_;
  Garbage garbage_;  // Outlasts the submission, which the lock's own would not.
  Submission submission_;
  TreeLock lock_;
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
  Tree& tree = builder->tree;
  Operation operation = conditional_operation(builder->context(), condition, type, count);
  const auto streams = create_streams(*builder->context(), count);
  std::vector<Place> bodies;
  {
    Frontier frontier(*builder);
    const Tree::Index node = tree.add_conditional(builder->session.graph, frontier.after(), operation,
                                                  condition, frontier.garbage());
    frontier.move_to(node);
    for (Tree::Index body = tree[node].first; body != Tree::kNone; body = tree[body].next)
      bodies.emplace_back(tree, body, tree[body].serial);
  }
  std::vector<GraphBuilder> builders;
  builders.reserve(count);
  for (const Place& body : bodies) builders.push_back(builder_of(body, *streams[builders.size()]));
  return builders;
}

}  // namespace

GraphBuilder Stream::create_graph_builder() const {
  const auto stream = StreamImpl::resolve(*this);
  const auto tree = make<Tree>();
  return builder_of({*tree, Tree::kRoot, (*tree)[Tree::kRoot].serial}, *stream);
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
  builder->session.begin(static_cast<CUstreamCaptureMode>(mode));
  return *this;
}

GraphBuilder GraphBuilder::end_building() const {
  const auto builder = acquire<Builder>(*this);
  builder->require_primary("end the building");
  builder->session.end();
  return *this;
}

bool GraphBuilder::is_building() const {
  const auto builder = acquire<Builder>(*this);
  const TreeLock lock(builder->tree, builder->context());
  if (builder->session.stage != Stage::active) return false;
  const CaptureInfo info(builder->target.handle);
  if (info.status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
    throw Error("an earlier error has invalidated this builder's capture; close it, and create another");
  return builder->session.includes(info);
}

Graph GraphBuilder::complete(const GraphCompleteOptions& options) const {
  return instantiate(finished(*this, "be completed"), options);
}

void Graph::update(const GraphBuilder& source) const {
  const auto builder = acquire<Builder>(source);
  if (builder->session.stage < Stage::ended)
    throw std::invalid_argument("the builder to update from has not finished building");
  detail::update(*this, finished(source, "be a graph's update"));
}

GraphDefinition GraphBuilder::graph_definition() const {
  const auto builder = acquire<Builder>(*this);
  const Session& session = builder->session;
  const bool is_empty_body = session.graph != Tree::kRoot && builder->session.stage == Stage::fresh;
  const Visit visit(is_empty_body ? session.place() : finished(*this, "give its definition"));
  return GraphAccess::definition(*visit.tree, visit.index);
}

void GraphBuilder::debug_dot_print(const std::string& path, const GraphDebugPrintOptions& options) const {
  detail::debug_dot_print(finished(*this, "be printed"), path, options);
}

std::vector<GraphBuilder> GraphBuilder::split(std::size_t count) const {
  if (count < 2) throw std::invalid_argument(cat("a split needs at least 2 branches, got ", count));
  const auto builder = acquire<Builder>(*this);
  if (!is_building()) throw Error("this builder is not building");
  const Event fork = stream().record();
  std::vector<GraphBuilder> branches{*this};
  for (const auto& stream : create_streams(*builder->context(), count - 1)) {
    branches.push_back(builder_of(builder->session, *stream));
    branches.back().stream().wait(fork);
    const TreeLock lock(builder->tree);
    builder->session.branches.push_back(stream.get());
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
    if (&acquire<Builder>(branch)->session != &builder->session)
      throw std::invalid_argument("cannot join a builder of another graph: all must come from its splits");
    if (!branch.is_building()) throw Error("cannot join a builder that is not building");
  }
  for (const GraphBuilder& branch : branches) {
    if (branch != survivor) survivor.stream().wait(branch.stream());
  }
  for (const GraphBuilder& branch : branches) {
    if (branch == survivor) continue;
    {
      const TreeLock lock(builder->tree);
      std::erase(builder->session.branches, &peek<Builder>(branch).target);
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
  if (acquire<Builder>(child)->session.stage < Stage::ended)
    throw std::invalid_argument("the builder to embed has not finished building");
  if (!is_building()) throw std::invalid_argument("the builder to embed in is not building");
  const Place source = finished(child, "be embedded");
  Frontier frontier(*builder, source.tree.get());
  source.require_valid();
  frontier.move_to(builder->tree.embed(builder->session.graph, frontier.after(), *source.tree, source.index,
                                       frontier.garbage()));
}

GraphCondition GraphBuilder::create_condition(std::optional<unsigned> default_value) const {
  const auto builder = acquire<Builder>(*this);
  const Frontier frontier(*builder);
  return builder->tree.create_condition(builder->session.graph, *builder->context(), default_value);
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
