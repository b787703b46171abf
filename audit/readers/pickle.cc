#include "audit/readers/pickle.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "audit/readers/loose_json.h"
#include "base/status.h"
#include "base/text.h"

namespace baton::audit {
namespace {

// Containers are shared, and are filled after they are first referred to, so a value holds only their index.
struct PickledContainer {
  size_t index;
};

using Pickled = std::variant<std::monostate, bool, int64_t, double, std::string_view, PickledContainer>;

class Unpickler {
 public:
  explicit Unpickler(std::string_view pickle) : rest_(pickle), size_(pickle.size()) {}

  absl::StatusOr<Json> Run() {
    while (!failed_ && !rest_.starts_with('.')) {
      Execute(static_cast<uint8_t>(Number(1)));
      if (stack_.size() + marks_.size() + memo_.size() + stored_ > kMaxJsonValues) {
        return BadInput("the pickle holds more than ", kMaxJsonValues, " values");
      }
    }
    const Pickled root = Pop();
    if (failed_) return BadInput("the pickle is damaged, cut short or unsupported at byte ", size_ - rest_.size());
    // Sharing lets a small pickle stand for a huge tree, or an endless one.
    budget_ = static_cast<int64_t>(std::min(256 * size_, 4 * kMaxPickleBytes));
    Json json = ToJson(root, 0);
    if (budget_ < 0) return BadInput("the pickle refers to itself, or repeats its parts too often");
    return json;
  }

 private:
  struct Container {
    enum Kind { kList, kDict, kInstance } kind;
    std::vector<Pickled> items;  // Of a dictionary: keys and values in turn.
  };

  // The opcodes are those of Python's pickletools.
  void Execute(uint8_t opcode) {
    switch (opcode) {
        // clang-format off
      case 0x80: Number(1); break;  // PROTO
      case 0x95: Number(8); break;  // FRAME
      case '(': marks_.push_back(stack_.size()); break;
      case '0': Pop(); break;
      case '1': PopToMark(); break;
      case '2': Push(Top()); break;

      case 'N': Push({}); break;
      case 0x88: case 0x89: Push(opcode == 0x88); break;
      case 'K': Push(static_cast<int64_t>(Number(1))); break;
      case 'M': Push(static_cast<int64_t>(Number(2))); break;
      case 'J': Push(int64_t{static_cast<int32_t>(Number(4))}); break;
      case 0x8A: PushLong(Number(1)); break;
      case 0x8B: PushLong(Number(4)); break;
      case 'G': Push(std::bit_cast<double>(__builtin_bswap64(Number(8)))); break;
      case 0x8C: case 'U': Push(Take(Number(1))); break;
      case 'X': case 'T': Push(Take(Number(4))); break;
      case 0x8D: Push(Take(Number(8))); break;
      case 'C': Take(Number(1)); Push({}); break;
      case 'B': Take(Number(4)); Push({}); break;
      case 0x8E: case 0x96: Take(Number(8)); Push({}); break;

      case ']': case ')': case 0x8F: PushNew(Container::kList, {}); break;
      case '}': PushNew(Container::kDict, {}); break;
      case 't': case 'l': case 0x91: PushNew(Container::kList, PopToMark()); break;
      case 'd': PushNew(Container::kDict, PopToMark()); break;
      case 0x85: case 0x86: case 0x87: PushNew(Container::kList, PopMany(opcode - 0x84)); break;
      case 'a': Extend(Container::kList, PopMany(1)); break;
      case 'e': case 0x90: Extend(Container::kList, PopToMark()); break;
      case 's': Extend(Container::kDict, PopMany(2)); break;
      case 'u': Extend(Container::kDict, PopToMark()); break;

      case 'q': memo_[Number(1)] = Top(); break;
      case 'r': memo_[Number(4)] = Top(); break;
      case 0x94: memo_.try_emplace(memo_.size(), Top()); break;
      case 'h': Recall(Number(1)); break;
      case 'j': Recall(Number(4)); break;

      case 'c': SkipLine(); SkipLine(); Push({}); break;                     // GLOBAL
      case 0x93: PopMany(2); Push({}); break;                                // STACK_GLOBAL
      case 'Q': Pop(); Push({}); break;                                      // BINPERSID
      case 'R': case 0x81: PopMany(2); PushNew(Container::kInstance, {}); break;  // REDUCE, NEWOBJ
      case 0x92: PopMany(3); PushNew(Container::kInstance, {}); break;       // NEWOBJ_EX
      case 'b': Build(); break;
      default: failed_ = true;
        // clang-format on
    }
  }

  std::string_view Take(uint64_t size) {
    failed_ |= size > rest_.size();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  uint64_t Number(size_t size) {
    uint64_t number = 0;
    for (int shift = 0; const char byte : Take(size)) {
      number |= uint64_t{static_cast<uint8_t>(byte)} << shift;
      shift += 8;
    }
    return number;
  }

  void SkipLine() { Take(std::min(rest_.find('\n'), rest_.size()) + 1); }

  void Push(Pickled value) { stack_.push_back(value); }

  void PushLong(uint64_t size) {
    if (size > 8) {
      Take(size);
      return Push({});
    }
    const int unused_bits = size == 0 ? 0 : 64 - 8 * static_cast<int>(size);
    Push(static_cast<int64_t>(Number(size) << unused_bits) >> unused_bits);
  }

  void PushNew(Container::Kind kind, std::vector<Pickled> items) {
    stored_ += 1 + items.size();
    containers_.push_back({kind, std::move(items)});
    Push(PickledContainer{containers_.size() - 1});
  }

  void Recall(uint64_t key) {
    const auto found = memo_.find(key);
    failed_ |= found == memo_.end();
    if (!failed_) Push(found->second);
  }

  Pickled Top() {
    failed_ |= stack_.empty();
    return failed_ ? Pickled() : stack_.back();
  }

  Pickled Pop() {
    const Pickled top = Top();
    if (!failed_) stack_.pop_back();
    return top;
  }

  std::vector<Pickled> PopMany(size_t count) {
    failed_ |= count > stack_.size();
    if (failed_) return {};
    std::vector<Pickled> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<Pickled> PopToMark() {
    failed_ |= marks_.empty();
    if (failed_) return {};
    const size_t mark = marks_.back();
    marks_.pop_back();
    return PopMany(stack_.size() - mark);
  }

  Container* ContainerOf(const Pickled& value) {
    const auto* reference = std::get_if<PickledContainer>(&value);
    return reference == nullptr ? nullptr : &containers_[reference->index];
  }

  void Extend(Container::Kind kind, const std::vector<Pickled>& items) {
    Container* target = ContainerOf(Top());
    failed_ |= target == nullptr;
    if (failed_) return;
    if (target->kind == Container::kInstance) target->kind = kind;  // An OrderedDict, for one.
    constexpr size_t kLongList = 16;
    const auto is_number = [](const Pickled& item) {
      return std::holds_alternative<int64_t>(item) || std::holds_alternative<double>(item);
    };
    if (kind == Container::kList && items.size() > kLongList && std::ranges::all_of(items, is_number)) return;
    target->items.insert(target->items.end(), items.begin(), items.end());
    stored_ += items.size();
  }

  void Build() {
    const Container* state = ContainerOf(Pop());
    if (state == nullptr || state->kind != Container::kDict) return;
    const std::vector<Pickled> attributes = state->items;  // A copy, since it may be its own target.
    Extend(Container::kDict, attributes);
  }

  Json ToJson(const Pickled& value, int depth) {
    constexpr int64_t kValueBytes = 64;
    budget_ = depth > kMaxJsonDepth ? -1 : budget_ - kValueBytes;
    if (budget_ < 0) return nullptr;
    if (const auto* truth = std::get_if<bool>(&value)) return *truth;
    if (const auto* integer = std::get_if<int64_t>(&value)) return *integer;
    if (const auto* real = std::get_if<double>(&value)) return std::isfinite(*real) ? Json(*real) : Json();
    if (const auto* text = std::get_if<std::string_view>(&value)) {
      budget_ -= std::ssize(*text);
      return ToValidUtf8(*text);
    }
    const Container* container = ContainerOf(value);
    if (container == nullptr || container->kind == Container::kInstance) return nullptr;
    const std::vector<Pickled>& items = container->items;
    if (container->kind == Container::kList) {
      Json::array_t elements;
      for (size_t i = 0; i < items.size() && budget_ >= 0; ++i) elements.push_back(ToJson(items[i], depth + 1));
      return elements;
    }
    JsonMembers members;
    for (size_t i = 0; i + 1 < items.size() && budget_ >= 0; i += 2) {
      // Spelling out keys that hold keys would double their escapes at each level.
      const Json key = ToJson(ContainerOf(items[i]) == nullptr ? items[i] : Pickled(), depth + 1);
      members.emplace_back(key.is_string() ? key.get<std::string>() : DumpJson(key), ToJson(items[i + 1], depth + 1));
    }
    return TakeObject(members);
  }

  std::string_view rest_;
  const size_t size_;
  bool failed_ = false;
  std::vector<Pickled> stack_;
  std::vector<size_t> marks_;
  absl::flat_hash_map<uint64_t, Pickled> memo_;
  std::vector<Container> containers_;
  size_t stored_ = 0;
  int64_t budget_ = 0;  // Bytes of memory that the result may still take.
};

}  // namespace

absl::StatusOr<Json> Unpickle(std::string_view pickle) { return Unpickler(pickle).Run(); }

}  // namespace baton::audit
