#pragma once

#include <thread>
#include <unordered_map>

#include "graph.h"
#include "watch.h"

namespace tensorprobe::bindings {

// Gathers the gradients that hooks on autograd nodes see into backward records.
class Gradients : public std::enable_shared_from_this<Gradients> {
 public:
  // A forward call whose gradients are awaited. It holds no node, or the graph would leak.
  struct Followed {
    CallPtr call;
    uint64_t order;
    uint64_t first_node;
    size_t input_count;
    size_t output_count;
    // A module's record waits for the records of its contents, wherever their gradients go.
    int exit_count;
    std::vector<size_t> summed_slots;
  };

  // The hook on one node, for a call and for the modules around it, innermost first.
  struct Hook {
    struct Visit {
      std::shared_ptr<Followed> followed;
      std::vector<Tap> incoming;
      std::vector<Tap> outgoing;
    };

    std::weak_ptr<Gradients> gradients;
    uint64_t number;
    const void* node_type;
    std::vector<Visit> visits;
  };
  struct HookHandle {
    std::shared_ptr<Hook> hook;
    bool takes_incoming;
  };

  explicit Gradients(Watch& watch) : watch_(watch) {}

  void follow(const CallPtr& call, Boundary boundary, bool is_leaf_call);

  // Either may be null. Each is a tuple of gradients and Nones.
  void on_node(const Hook& hook, nanobind::handle incoming, nanobind::handle outgoing);

  // The engine has come to this node, so all calls that were made after it are done.
  void reach(uint64_t node_number);

  // Writes what a backward pass that raised has left open.
  void flush();
  // Turns a deaf ear to all that has been followed so far.
  void forget();

 private:
  // A backward record that is being filled.
  struct Open {
    std::shared_ptr<Followed> followed;
    CallPtr record;
    int64_t pass;
    std::thread::id thread;
    std::vector<size_t> arrived;
    std::vector<std::pair<size_t, nanobind::object>> sums;
    int exits_passed = 0;
  };
  using OpenPtr = std::shared_ptr<Open>;

  void attach(Crossing& crossing, const std::shared_ptr<Followed>& followed);
  OpenPtr find_open(const Followed& followed, int64_t pass) const;
  OpenPtr open(const std::shared_ptr<Followed>& followed, int64_t pass);
  void come_in(const Hook::Visit& visit, nanobind::handle gradients, int64_t pass);
  void go_out(const Hook::Visit& visit, nanobind::handle gradients, int64_t pass);
  nanobind::object shaped(nanobind::handle gradient, const Tap& tap) const;
  void reach(uint64_t node_number, int64_t pass);
  template <typename Predicate>
  void close_if(Predicate is_done);

  Watch& watch_;
  uint64_t order_ = 0;
  uint64_t first_of_step_ = 0;
  std::vector<OpenPtr> open_;
  std::vector<int64_t> passes_;  // Those whose end we will be told of.
  // Registering a hook costs more than all else in a call, so modules add to those of their calls.
  std::unordered_map<uint64_t, std::weak_ptr<Hook>> hooks_;
};

}  // namespace tensorprobe::bindings
