#include "tensorprobe/tensor/pickle.h"

#include <unordered_map>

#include "tensorprobe/tensor/byte_cursor.h"

namespace tensorprobe {
namespace {

using Kind = PickleNode::Kind;
using Nodes = std::vector<const PickleNode*>;

class Machine {
 public:
  Machine(ByteCursor& cursor, std::deque<PickleNode>& nodes, size_t most_nodes)
      : cursor_(cursor), nodes_(nodes), most_nodes_(most_nodes) {}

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
        return push_long(cursor_.take(cursor_.read<uint8_t>()));
      case 0x8B:  // LONG4
        return push_long(cursor_.take(cursor_.read<uint32_t>()));
      case 0x88:  // NEWTRUE
      case 0x89:  // NEWFALSE
        return push_integer(opcode == 0x88 ? 1 : 0);
      case 'X':  // BINUNICODE
      case 'T':  // BINSTRING
        return push_text(Kind::kText, std::string(cursor_.take(cursor_.read<uint32_t>())));
      case 0x8C:  // SHORT_BINUNICODE
      case 'U':   // SHORT_BINSTRING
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
      case 0x8E:  // BINBYTES8
      case 0x96:  // BYTEARRAY8
        cursor_.take(cursor_.read<uint64_t>());
        return push(Kind::kOther, {});
      case 'N':  // NONE
        return push(Kind::kOther, {});
      case '}':   // EMPTY_DICT
      case ']':   // EMPTY_LIST
      case 0x8F:  // EMPTY_SET
        return push(Kind::kContainer, {});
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
      case 't':   // TUPLE
      case 0x91:  // FROZENSET
        return push(Kind::kTuple, pop_to_mark());
      case 'R':   // REDUCE
      case 0x81:  // NEWOBJ
        return push(Kind::kCall, pop(2));
      case 0x92:  // NEWOBJ_EX
        pop(1);
        return push(Kind::kCall, pop(2));
      case 'Q':  // BINPERSID
        return push(Kind::kPersistent, pop(1));
      case 0x93: {  // STACK_GLOBAL
        const Nodes names = pop(2);
        return push_text(Kind::kGlobal,
                         fmt::format("{:.200}.{:.200}", names[0]->text, names[1]->text));
      }
      case 'b': {  // BUILD
        const PickleNode* state = pop(1)[0];
        top().state = state;
        return true;
      }
      case 'a':  // APPEND
        return fill(pop(1), false);
      case 's':  // SETITEM
        return fill(pop(2), true);
      case 'e':   // APPENDS
      case 0x90:  // ADDITEMS
      case 'u':   // SETITEMS
        return fill(pop_to_mark(), opcode == 'u');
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
      case '0':  // POP
        pop(1);
        return true;
      case '1':  // POP_MARK
        pop_to_mark();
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

  bool push_long(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return push(Kind::kOther, {});
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&value), bytes.size());
    return push_integer(value);
  }

  // In place, since a container is memoized while it is still empty.
  bool fill(const Nodes& added, bool has_keys) {
    PickleNode& node = top();
    require((node.contents.empty() || node.has_keys == has_keys) &&
            (!has_keys || added.size() % 2 == 0));
    node.has_keys = has_keys;
    node.contents.insert(node.contents.end(), added.begin(), added.end());
    return true;
  }

  PickleNode& top() {
    require(!stack_.empty());
    return *stack_.back();
  }

  PickleNode& push_node(Kind kind) {
    if (nodes_.size() == most_nodes_) fail("the pickle has more than {} parts", most_nodes_);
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
    memo_[key] = &top();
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

  ByteCursor& cursor_;
  std::deque<PickleNode>& nodes_;
  size_t most_nodes_;
  std::vector<PickleNode*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<size_t, PickleNode*> memo_;
};

}  // namespace

const PickleNode& PickleNode::operator[](std::string_view key) const {
  static const PickleNode none;
  for (const PickleNode* dict : {this, state}) {
    if (dict == nullptr || !dict->has_keys) continue;
    for (size_t at = 0; at < dict->contents.size(); at += 2) {
      if (dict->contents[at]->text == key) return *dict->contents[at + 1];
    }
  }
  return none;
}

Pickle::Pickle(std::string_view bytes, size_t most_parts) {
  ByteCursor cursor(bytes);
  root_ = Machine(cursor, nodes_, most_parts).run();
  size_ = bytes.size() - cursor.remaining();
}

}  // namespace tensorprobe
