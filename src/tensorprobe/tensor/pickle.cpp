#include "tensorprobe/tensor/pickle.h"

#include <unordered_map>

#include "tensorprobe/tensor/byte_cursor.h"

namespace tensorprobe {
namespace {

using Kind = PickleNode::Kind;
using Nodes = std::vector<const PickleNode*>;

constexpr size_t kMostNodes = 2'000'000;

class Machine {
 public:
  Machine(std::string_view bytes, std::deque<PickleNode>& nodes) : cursor_(bytes), nodes_(nodes) {}

  const PickleNode* run() {
    for (auto opcode = cursor_.read<uint8_t>(); opcode != '.'; opcode = cursor_.read<uint8_t>()) {
      if (!run_constant(opcode) && !run_structure(opcode) && !run_bookkeeping(opcode)) {
        fail("the pickle uses opcode {:#04x}, which plain tensors do not need", opcode);
      }
    }
    return pop(1)[0];
  }

 private:
  bool run_constant(uint8_t opcode) {
    switch (opcode) {
      case 'K':  // BININT1
        return push_integer(cursor_.read<uint8_t>());
      case 'M':  // BININT2
        return push_integer(cursor_.read<uint16_t>());
      case 'J':  // BININT
        return push_integer(cursor_.read<int32_t>());
      case 0x8A:  // LONG1
        return push_integer(read_long());
      case 0x88:  // NEWTRUE
      case 0x89:  // NEWFALSE
        return push_integer(opcode == 0x88 ? 1 : 0);
      case 'X':  // BINUNICODE
        return push_text(Kind::kText, std::string(cursor_.take(cursor_.read<uint32_t>())));
      case 0x8C:  // SHORT_BINUNICODE
        return push_text(Kind::kText, std::string(cursor_.take(cursor_.read<uint8_t>())));
      case 'c': {  // GLOBAL
        const std::string_view module = cursor_.take_line();
        return push_text(Kind::kGlobal, fmt::format("{}.{}", module, cursor_.take_line()));
      }
      case 'G':  // BINFLOAT
        cursor_.take(8);
        return push(Kind::kOther, {});
      case 'B':  // BINBYTES
      case 'C':  // SHORT_BINBYTES
        cursor_.take(opcode == 'B' ? cursor_.read<uint32_t>() : cursor_.read<uint8_t>());
        return push(Kind::kOther, {});
      case 'N':  // NONE
      case '}':  // EMPTY_DICT
      case ']':  // EMPTY_LIST
        return push(Kind::kOther, {});
      default:
        return false;
    }
  }

  bool run_structure(uint8_t opcode) {
    switch (opcode) {
      case ')':  // EMPTY_TUPLE
        return push(Kind::kTuple, {});
      case 0x85:  // TUPLE1
      case 0x86:  // TUPLE2
      case 0x87:  // TUPLE3
        return push(Kind::kTuple, pop(opcode - 0x84U));
      case 't':  // TUPLE
        return push(Kind::kTuple, pop_to_mark());
      case 'R':   // REDUCE
      case 0x81:  // NEWOBJ
        return push(Kind::kCall, pop(2));
      case 'Q':  // BINPERSID
        return push(Kind::kPersistent, pop(1));
      case 0x93: {  // STACK_GLOBAL
        const Nodes names = pop(2);
        return push_text(Kind::kGlobal,
                         fmt::format("{:.200}.{:.200}", names[0]->text, names[1]->text));
      }
      case 'b':  // BUILD: the object stays, without its state.
        stack_.push_back(pop(2)[0]);
        return true;
      case 'a':  // APPEND
        return push(Kind::kAppended, pop(2));
      case 's':  // SETITEM
        return push(Kind::kAssigned, pop(3));
      case 'e':    // APPENDS
      case 'u': {  // SETITEMS
        Nodes items = pop_to_mark();
        items.insert(items.begin(), pop(1)[0]);
        return push(opcode == 'e' ? Kind::kAppended : Kind::kAssigned, std::move(items));
      }
      default:
        return false;
    }
  }

  bool run_bookkeeping(uint8_t opcode) {
    switch (opcode) {
      case 0x80:  // PROTO
      case 0x95:  // FRAME
        cursor_.take(opcode == 0x80 ? 1 : 8);
        return true;
      case '(':  // MARK
        marks_.push_back(stack_.size());
        return true;
      case 'q':  // BINPUT
        return remember(cursor_.read<uint8_t>());
      case 'r':  // LONG_BINPUT
        return remember(cursor_.read<uint32_t>());
      case 0x94:  // MEMOIZE
        return remember(memo_.size());
      case 'h':  // BINGET
        return recall(cursor_.read<uint8_t>());
      case 'j':  // LONG_BINGET
        return recall(cursor_.read<uint32_t>());
      default:
        return false;
    }
  }

  int64_t read_long() {
    const std::string_view bytes = cursor_.take(cursor_.read<uint8_t>());
    if (bytes.size() > sizeof(int64_t)) fail("the pickle holds an integer beyond 64 bits");
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&value), bytes.size());
    return value;
  }

  PickleNode& push_node(Kind kind) {
    if (nodes_.size() == kMostNodes) fail("the pickle has more than {} parts", kMostNodes);
    PickleNode& node = nodes_.emplace_back();
    node.kind = kind;
    stack_.push_back(&node);
    return node;
  }

  bool push(Kind kind, Nodes items) {
    push_node(kind).items = std::move(items);
    return true;
  }

  bool push_integer(int64_t value) {
    push_node(Kind::kInteger).integer = value;
    return true;
  }

  bool push_text(Kind kind, std::string text) {
    push_node(kind).text = std::move(text);
    return true;
  }

  Nodes pop(size_t count) {
    require(count <= stack_.size());
    Nodes items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Nodes pop_to_mark() {
    require(!marks_.empty() && marks_.back() <= stack_.size());
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  bool remember(size_t key) {
    require(!stack_.empty());
    memo_[key] = stack_.back();
    return true;
  }

  bool recall(size_t key) {
    require(memo_.contains(key));
    stack_.push_back(memo_[key]);
    return true;
  }

  static void require(bool condition) {
    if (!condition) fail("the pickle is damaged");
  }

  ByteCursor cursor_;
  std::deque<PickleNode>& nodes_;
  Nodes stack_;
  std::vector<size_t> marks_;
  std::unordered_map<size_t, const PickleNode*> memo_;
};

}  // namespace

Pickle::Pickle(std::string_view bytes) { root_ = Machine(bytes, nodes_).run(); }

}  // namespace tensorprobe
