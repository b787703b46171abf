// The values of calls to the pure parts of the standard library.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "audit/syntax/python.h"

namespace baton::audit {
namespace {

constexpr size_t kMaxBuiltBytes = 4 << 20;

std::optional<Value> Decoded(std::string_view encoding, const Value& value) {
  const std::optional<std::string> text = Decode(encoding, value.text);
  if (!text) return std::nullopt;
  return Value::String(*text);
}

std::optional<Value> Aggregate(std::string_view name, Value list) {
  if (name == "all") return Value::Bool(std::ranges::all_of(list.items, &Value::IsTruthy));
  if (name == "any") return Value::Bool(std::ranges::any_of(list.items, &Value::IsTruthy));
  if (IsOneOf(name, {"sorted", "min", "max"})) {
    std::ranges::sort(list.items, [](const Value& a, const Value& b) {
      return a.AsInteger() != b.AsInteger() ? a.AsInteger() < b.AsInteger() : a.text < b.text;
    });
    if (name == "sorted") return list;
    if (list.items.empty()) return std::nullopt;
    return name == "min" ? list.items.front() : list.items.back();
  }
  int64_t sum = 0;
  std::string bytes;
  for (const Value& item : list.items) {
    if (!item.AsInteger() || __builtin_add_overflow(sum, *item.AsInteger(), &sum)) return std::nullopt;
    bytes += static_cast<char>(*item.AsInteger());
  }
  return name == "sum" ? Value::Integer(sum) : Value::String(bytes);
}

std::optional<Value> CallFunction(std::string_view name, std::vector<Value> arguments) {
  if (arguments.empty()) return std::nullopt;
  Value& first = arguments[0];
  if (name == "codecs.decode" && arguments.size() == 2) {
    return Decoded(absl::StrReplaceAll(arguments[1].text, {{"_", ""}, {"-", ""}}), first);
  }
  if (name == "compile") return std::move(first);
  if (arguments.size() != 1) return std::nullopt;
  if (IsOneOf(name, {"tuple", "list", "set", "frozenset", "iter", "collections.deque", "itertools.cycle", "float",
                     "textwrap.dedent"})) {
    return std::move(first);
  }
  if (name == "len" && (first.is_string() || first.is_container())) {
    return Value::Integer(first.text.size() + first.items.size());
  }
  if (name == "str" && first.is_string()) return std::move(first);
  if (IsOneOf(name, {"str", "repr", "json.dumps"})) return Value::String(first.Repr());
  if (name == "bool") return Value::Bool(first.IsTruthy());
  if (name == "chr" && first.AsInteger()) return Value::String(std::string(1, static_cast<char>(*first.AsInteger())));
  if (name == "ord" && first.text.size() == 1) return Value::Integer(first.text[0]);
  if (IsOneOf(name, {"int", "json.loads", "ast.literal_eval", "eval"})) return ParseLiteral(first.text);
  if (name == "reversed") {
    std::ranges::reverse(first.items);
    if (first.is_string()) std::ranges::reverse(first.text);
    return std::move(first);
  }
  if (name == "dict" && std::ranges::all_of(first.items, [](const Value& row) { return row.items.size() == 2; })) {
    return Value{Value::Type::kDict, "", std::move(first.items)};
  }
  if (first.type == Value::Type::kList && IsOneOf(name, {"all", "any", "sorted", "min", "max", "sum", "bytes"})) {
    return Aggregate(name, std::move(first));
  }
  if (EndsWithAny(name, {"b64decode", ".decodebytes", ".a2b_base64"})) return Decoded("base64", first);
  if (EndsWithAny(name, {".fromhex", ".unhexlify", ".b16decode"})) return Decoded("hex", first);
  if (IsOneOf(name, {"zlib.decompress", "gzip.decompress"})) return Decoded("zlib", first);
  return std::nullopt;
}

std::optional<Value> Replace(std::string_view text, const std::vector<Value>& arguments) {
  const std::string& from = arguments[0].text;
  const std::string& to = arguments[1].text;
  int64_t count = arguments.size() > 2 ? arguments[2].AsInteger().value_or(-1) : -1;
  std::string result;
  for (size_t at = 0; !from.empty() && count-- != 0 && (at = text.find(from)) != text.npos;) {
    absl::StrAppend(&result, text.substr(0, at), to);
    text.remove_prefix(at + from.size());
    if (result.size() > kMaxBuiltBytes) return std::nullopt;
  }
  return Value::String(absl::StrCat(result, text));
}

std::optional<Value> CallStringMethod(std::string_view name, const std::string& text,
                                      const std::vector<Value>& arguments) {
  if (name == "encode" || name == "decode") return Value::String(text);
  if (name == "lower") return Value::String(absl::AsciiStrToLower(text));
  if (name == "upper") return Value::String(absl::AsciiStrToUpper(text));
  if (name == "replace" && arguments.size() >= 2) return Replace(text, arguments);
  if (arguments.empty()) {
    if (name == "strip") return Value::String(absl::StripAsciiWhitespace(text));
    if (name == "rstrip") return Value::String(absl::StripTrailingAsciiWhitespace(text));
    if (name != "split") return std::nullopt;
    Value parts = Value::List({});
    for (const std::string_view part : absl::StrSplit(text, absl::ByAnyChar(" \t\n"), absl::SkipEmpty())) {
      parts.items.push_back(Value::String(part));
    }
    return parts;
  }
  const Value& first = arguments[0];
  if (name == "startswith" && first.is_string()) return Value::Bool(text.starts_with(first.text));
  if (name == "endswith" && first.is_string()) return Value::Bool(text.ends_with(first.text));
  if (name != "join" || text.size() * first.items.size() > kMaxBuiltBytes) return std::nullopt;
  if (first.is_string()) return text.empty() ? std::optional(first) : std::nullopt;
  std::string joined;
  for (const Value& item : first.items) absl::StrAppend(&joined, &item == first.items.data() ? "" : text, item.text);
  return Value::String(joined);
}

}  // namespace

PythonModule::Result PythonModule::EvaluateCall(Node node, Evaluation& evaluation) {
  const Node function = node.Field("function");
  const std::string name = NameOf(function);
  if (evaluation.guesses) {
    if (Result value = EvaluateFileCall(node, name, evaluation)) return value;
  }
  const Result receiver = Evaluate(function.Field("object"), evaluation);
  if (!receiver && name.starts_with('.')) return std::nullopt;
  std::vector<Value> arguments;
  for (int position = 0; position < 3 && Argument(node, position); ++position) {
    Result argument = Evaluate(Argument(node, position), evaluation);
    if (!argument) return std::nullopt;
    arguments.push_back(*std::move(argument));
  }
  if (!receiver) return CallFunction(name, std::move(arguments));
  const std::string_view method = function.Field("attribute").text();
  if (receiver->is_string()) return CallStringMethod(method, receiver->text, arguments);
  if (method == "items" && receiver->type == Value::Type::kDict) return Value::List(receiver->items);
  return std::nullopt;
}

PythonModule::Result PythonModule::EvaluateFileCall(Node node, std::string_view name, Evaluation& evaluation) {
  const auto text_of = [&](Node part) {
    const Result value = Evaluate(part, evaluation);
    return value && value->is_string() ? value->text : std::string(kUnknownPart);
  };
  const Node first = Argument(node, 0);
  const Node receiver = node.Field("function").Field("object");
  const std::string_view method = LastPart(name, '.');
  if (IsOneOf(name, {"os.getenv", "os.environ.get"})) return Value::String("$" + text_of(first));
  if (IsOneOf(name, {"os.getcwd", "pathlib.Path.cwd"})) return Value::String(".");
  if (name.ends_with(".cache_from_source")) return Value::String(text_of(first) + "c");
  if (name == "os.path.dirname") return Value::String(text_of(first) + "/..");
  if (IsOneOf(name, {"open", "io.open", "codecs.open", "os.open", "os.fdopen", "os.path.abspath", "os.path.realpath",
                     "os.path.expanduser", "os.path.expandvars"})) {
    return Value::String(text_of(first));
  }
  if (IsOneOf(name, {"os.path.join", "pathlib.Path"})) {
    std::string path = first ? text_of(first) : ".";
    for (Node part = first.next(); part; part = part.next()) absl::StrAppend(&path, "/", text_of(part));
    return Value::String(path);
  }
  if (StartsWithAny(name, {"site.get", "sysconfig.get_path"})) {
    const Value folder = Value::String("/usr/lib/python3/site-packages");
    return name == "site.getsitepackages" ? Value::List({folder}) : folder;
  }
  if (IsOneOf(name, {"glob.glob", "glob.iglob"})) return Value::List({Value::String(text_of(first))});
  if (receiver && IsOneOf(method, {"glob", "rglob"})) {
    return Value::List({Value::String(absl::StrCat(text_of(receiver), "/", text_of(first)))});
  }
  if (receiver && IsOneOf(method, {"resolve", "absolute", "expanduser", "open"})) return Evaluate(receiver, evaluation);
  if (method == "with_name") return Value::String(absl::StrCat(text_of(receiver), "/../", text_of(first)));
  if (!read_ || (name != "json.load" && !IsOneOf(method, {"read", "read_text", "read_bytes"}))) return std::nullopt;
  const std::optional<std::string> content = read_(text_of(name == "json.load" ? first : receiver));
  if (!content) return std::nullopt;
  return name == "json.load" ? ParseLiteral(*content) : Value::String(*content);
}

}  // namespace baton::audit
