#include "audit/syntax/python_effects.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace baton::audit {
namespace {

std::string ShellQuoted(std::string_view word) {
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}, {kUnknownPart, "*"}}), "' ");
}

class EffectFinder {
 public:
  explicit EffectFinder(PythonModule& module) : module_(module) {}

  std::vector<PythonEffect> Find() && {
    // A call runs after those that give its receiver and its arguments.
    std::vector<PythonCall> calls = module_.calls();
    std::ranges::stable_sort(calls, {}, [](const PythonCall& call) { return call.node.end(); });
    for (const PythonCall& call : calls) {
      FindFileEffect(call.node, call.name);
      FindCommand(call.node, call.name);
    }
    return std::move(effects_);
  }

 private:
  using enum PythonEffect::Kind;

  std::string PathOf(Node node) {
    return absl::StrReplaceAll(module_.GuessText(node).value_or("*"), {{kUnknownPart, "*"}});
  }

  std::optional<std::string> KnownText(Node node) {
    const std::optional<Value> value = module_.Guess(node);
    if (!value || value->is_container() || Has(value->text, kUnknownPart)) return std::nullopt;
    return value->text;
  }

  void Open(Node call, Node path, Node mode_argument) {
    const std::string mode = module_.GuessText(mode_argument).value_or(std::string(mode_argument.text()));
    const bool is_flags = Has(mode, "O_");
    if (is_flags ? !HasAny(mode, {"O_WRONLY", "O_RDWR"}) : !HasAny(mode, {"w", "a", "x", "+"}) || mode.size() > 3) {
      effects_.push_back({kRead, call, PathOf(path)});
      return;
    }
    opened_[call] = effects_.size();
    effects_.push_back({HasAny(mode, {"a", "O_APPEND"}) ? kAppend : kWrite, call, PathOf(path), ""});
  }

  void WriteTo(Node file, Node content, std::string_view ending) {
    const auto opened = opened_.find(module_.Resolve(file));
    if (opened == opened_.end()) return;
    std::optional<std::string>& text = effects_[opened->second].text;
    const std::optional<std::string> more = KnownText(content);
    // What a loop or a branch writes is not known to be written once.
    const Node control = file.Enclosing({"for_statement", "while_statement", "if_statement"});
    if (!more || (control && !control.Contains(opened->first))) text.reset();
    if (text) absl::StrAppend(&*text, *more, ending);
  }

  void FindFileEffect(Node call, std::string_view name) {
    const std::string_view method = LastPart(name, '.');
    const Node receiver = call.Field("function").Field("object");
    const Node first = Argument(call, 0, "file");
    if (IsOneOf(name, {"open", "io.open", "codecs.open", "os.open"})) {
      Open(call, first, Argument(call, 1, "mode"));
    } else if (name == "print") {
      WriteTo(Argument(call, -1, "file"), first, "\n");
    } else if (name == "os.write") {
      WriteTo(first, Argument(call, 1), "");
    } else if (IsOneOf(name, {"json.dump", "pickle.dump"})) {
      const auto opened = opened_.find(module_.Resolve(Argument(call, 1)));
      if (opened != opened_.end()) effects_[opened->second].text.reset();
    } else if (IsOneOf(name, {"os.listdir", "os.scandir", "glob.glob", "glob.iglob"})) {
      const std::string path = first ? PathOf(first) : ".";
      const size_t stars = path.find("**/");
      if (stars == path.npos) effects_.push_back({kList, call, path});
      if (stars != path.npos) effects_.push_back({kWalk, call, path.substr(0, stars), path.substr(stars + 3)});
    } else if (name == "os.walk") {
      effects_.push_back({kWalk, call, PathOf(first)});
    } else if (IsOneOf(name, {"linecache.getline", "linecache.getlines", "runpy.run_path", "os.readlink"})) {
      effects_.push_back({kRead, call, PathOf(first)});
    } else if (name.ends_with("spec_from_file_location")) {
      effects_.push_back({kRead, call, PathOf(Argument(call, 1))});
    } else if (!receiver) {
      return;
    } else if (method == "open") {
      Open(call, receiver, Argument(call, 0, "mode"));
    } else if (method == "write" || method == "writelines") {
      WriteTo(receiver, first, "");
    } else if (method == "read_text" || method == "read_bytes") {
      effects_.push_back({kRead, call, PathOf(receiver)});
    } else if (IsOneOf(method, {"write_text", "write_bytes", "touch"})) {
      const bool touches = method == "touch";
      effects_.push_back({touches ? kAppend : kWrite, call, PathOf(receiver), touches ? "" : KnownText(first)});
    } else if (method == "iterdir" || method == "glob") {
      effects_.push_back({kList, call, absl::StrCat(PathOf(receiver), "/", first ? PathOf(first) : "")});
    } else if (method == "rglob") {
      effects_.push_back({kWalk, call, PathOf(receiver), PathOf(first)});
    }
  }

  void AddCommand(Node call, std::string_view program, std::initializer_list<Node> operands) {
    std::string script = absl::StrCat(program, " ");
    for (const Node operand : operands) {
      const std::string path = PathOf(operand);
      if (LastPart(path, '/') == "*" && program != "curl") return;
      script += ShellQuoted(path);
    }
    effects_.push_back({kShell, call, "", std::move(script)});
  }

  void AddSubprocess(Node call, Node command) {
    const std::optional<Value> value = module_.Guess(command);
    if (!value) return;
    std::string script = absl::StrReplaceAll(value->text, {{kUnknownPart, "$UNKNOWN"}});
    for (const Value& word : value->items) {
      const bool is_interpreter = script.empty() && word.text == kUnknownPart && Has(command.text(), "executable");
      script += ShellQuoted(is_interpreter ? "python" : word.text);
    }
    effects_.push_back({kShell, call, "", std::move(script)});
  }

  void FindCommand(Node call, std::string_view name) {
    const std::string_view method = LastPart(name, '.');
    const Node receiver = call.Field("function").Field("object");
    const Node first = Argument(call, 0, "args");
    if (name == "exec" || name == "eval") {
      effects_.push_back({kPython, call, "", KnownText(first)});
    } else if (name.starts_with("subprocess.") || IsOneOf(name, {"os.system", "os.popen"})) {
      if (!Has(name, "()")) AddSubprocess(call, first);
    } else if (IsOneOf(name, {"os.remove", "os.unlink", "shutil.rmtree"})) {
      AddCommand(call, "rm -r", {first});
    } else if (IsOneOf(name, {"os.rename", "os.replace", "shutil.move"})) {
      AddCommand(call, "mv", {first, Argument(call, 1)});
    } else if (name.starts_with("shutil.copy") || name == "os.symlink") {
      AddCommand(call, "cp -r", {first, Argument(call, 1)});
    } else if (name == "os.chdir") {
      AddCommand(call, "cd", {first});
    } else if (method == "unlink") {
      AddCommand(call, "rm", {receiver});
    } else if (method == "rename" && name.starts_with("pathlib.")) {
      AddCommand(call, "mv", {receiver, first});
    } else if (IsOneOf(name, {"requests.get", "httpx.get"}) || IsOneOf(method, {"urlopen", "urlretrieve", "Request"})) {
      AddCommand(call, "curl", {first});
    } else if (method == "connect" && name.starts_with("socket.")) {
      effects_.push_back({kRead, call, PathOf(first)});
    }
  }

  PythonModule& module_;
  std::vector<PythonEffect> effects_;
  std::map<Node, size_t> opened_;  // The effect of each call that opened a file for writing.
};

}  // namespace

std::vector<PythonEffect> EffectsOf(PythonModule& module) { return EffectFinder(module).Find(); }

}  // namespace baton::audit
