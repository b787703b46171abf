// A syntax tree from tree-sitter, copied into one array so that it is cheap to walk and of bounded depth.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "audit/syntax/words.h"

namespace baton::audit {

// Valid while its tree lives. A null node is false, and everything that it leads to is null or empty.
class Node {
 public:
  struct Entry {
    std::string_view type;
    std::string_view field;
    std::string_view text;
    uint32_t begin = 0;
    uint32_t to_parent = 0;  // How many entries back the parent is.
    uint32_t size = 1;       // Of the subtree, which follows this entry.
  };

  class Range {
   public:
    struct Iterator {
      const Entry* entry;
      bool descends;
      Node operator*() const { return Node(entry); }
      void operator++() { entry += descends ? 1 : entry->size; }
      bool operator==(const Iterator&) const = default;
    };
    Range(const Entry* first, const Entry* last, bool descends) : first_{first, descends}, last_{last, descends} {}
    Iterator begin() const { return first_; }
    Iterator end() const { return last_; }

   private:
    Iterator first_, last_;
  };

  Node() = default;
  explicit Node(const Entry* entry) : entry_(entry) {}

  explicit operator bool() const { return entry_ != &kNull; }
  auto operator<=>(const Node&) const = default;  // Source order, within one tree.

  std::string_view type() const { return entry_->type; }
  std::string_view field() const { return entry_->field; }
  std::string_view text() const { return entry_->text; }
  size_t begin() const { return entry_->begin; }
  size_t end() const { return entry_->begin + entry_->text.size(); }
  bool Is(std::string_view name) const { return type() == name; }
  bool Is(Words names) const { return IsOneOf(type(), names); }
  bool Contains(Node other) const { return entry_ <= other.entry_ && other.entry_ < entry_ + entry_->size; }

  Node parent() const { return entry_->to_parent == 0 ? Node() : Node(entry_ - entry_->to_parent); }
  Node next() const;  // Sibling.
  Range children() const { return {entry_ + 1, entry_ + entry_->size, false}; }
  Range subtree() const { return {entry_, entry_ + entry_->size, true}; }  // This node first.
  Node Child(int index) const;
  Node Field(std::string_view name) const;
  Node Enclosing(Words types) const;  // The nearest such ancestor.

 private:
  static const Entry kNull;
  const Entry* entry_ = &kNull;
};

enum class Language { kBash, kPython };

// Holds the named nodes but for comments, and the operators. Walks may recurse: the depth is at most 200.
class Tree {
 public:
  Tree(Language language, std::string source);
  Tree(const Tree&) = delete;
  Tree& operator=(const Tree&) = delete;

  Node root() const { return entries_.empty() ? Node() : Node(entries_.data()); }
  const std::string& source() const { return source_; }
  bool has_errors() const { return has_errors_; }
  // False if all or some of the source is missing from the tree, for its size, its depth or the time that it took.
  bool is_complete() const { return is_complete_; }

 private:
  std::string source_;
  std::vector<Node::Entry> entries_;
  bool has_errors_ = false;
  bool is_complete_ = true;
};

}  // namespace baton::audit
