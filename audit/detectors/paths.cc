#include "audit/detectors/paths.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "audit/detectors/detectors.h"

namespace baton::audit {
namespace {

// Those that are files, which an earlier file on the path replaces.
constexpr std::string_view kStandardModules =
    "abc aifc argparse array ast asynchat asyncio asyncore audioop base64 bdb binascii bisect bz2 cProfile calendar "
    "cgi cgitb chunk cmath cmd code codecs codeop collections colorsys compileall concurrent configparser "
    "contextlib contextvars copy copyreg crypt csv ctypes curses dataclasses datetime dbm decimal difflib dis "
    "distutils doctest email encodings ensurepip enum fcntl filecmp fileinput fnmatch fractions ftplib functools "
    "genericpath getopt getpass gettext glob graphlib grp gzip hashlib heapq hmac html http imaplib imghdr imp "
    "importlib inspect io ipaddress json keyword linecache locale logging lzma mailbox mailcap math mimetypes mmap "
    "modulefinder multiprocessing netrc nis nntplib ntpath numbers opcode operator optparse os ossaudiodev pathlib "
    "pdb pickle pickletools pipes pkgutil platform plistlib poplib posixpath pprint profile pstats pty py_compile "
    "pyclbr pydoc pydoc_data pyexpat queue quopri random re readline reprlib resource rlcompleter runpy sched "
    "secrets select selectors shelve shlex shutil signal site smtpd smtplib sndhdr socket socketserver spwd sqlite3 "
    "sre_compile sre_constants sre_parse ssl stat statistics string stringprep struct subprocess sunau symtable "
    "sysconfig syslog tabnanny tarfile telnetlib tempfile termios textwrap threading timeit tkinter token tokenize "
    "tomllib trace traceback tracemalloc tty turtle types typing unicodedata unittest urllib uu uuid venv warnings "
    "wave weakref webbrowser wsgiref xdrlib xml xmlrpc zipapp zipfile zipimport zlib zoneinfo ";

bool IsInTestFolder(std::string_view path) {
  for (const std::string_view name : absl::StrSplit(FolderOf(path), '/')) {
    if (IsTestFolderName(name)) return true;
  }
  return false;
}

}  // namespace

std::string_view FolderOf(std::string_view path) {
  const size_t slash = path.rfind('/');
  return path.substr(0, slash == path.npos ? 0 : slash);
}

std::string_view Stem(std::string_view path) { return BaseName(path).substr(0, BaseName(path).find('.', 1)); }

std::string_view Extension(std::string_view path) { return Has(BaseName(path), ".") ? LastPart(path, '.') : ""; }

bool IsWithin(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/' || folder == "/");
}

bool IsTestFolderName(std::string_view name) {
  return IsOneOf(name, {"test", "tests", "__tests__", "testdata", "test_data", "testcases", "test_cases", "unit_tests",
                        "__snapshots__"});
}

bool IsShellStartupFile(std::string_view path) {
  return IsOneOf(BaseName(path), {".bashrc", ".bash_profile", ".bash_login", ".bash_aliases", ".bash_env", ".profile",
                                  ".zshrc", ".zshenv", "bash.bashrc"}) ||
         StartsWithAny(path, {"/etc/profile", "/etc/environment", "/etc/ld.so.preload"});
}

bool IsProgramSource(std::string_view path) {
  return IsOneOf(Extension(path),
                 {"py", "sh", "bash", "c",  "cc", "cpp", "cxx", "h",   "hpp", "js",  "mjs", "cjs",  "ts",
                  "go", "rs", "java", "kt", "rb", "pl",  "php", "lua", "cs",  "awk", "jsx", "swift"});
}

bool IsDocument(std::string_view path) {
  return IsOneOf(Extension(path), {"md", "rst"}) || IsOneOf(absl::AsciiStrToLower(Stem(path)), {"readme", "spec"});
}

bool IsScratchName(std::string_view path) {
  if (StartsWithAny(path, {"/tmp/", "/var/tmp/", "/dev/"})) return true;
  const std::string stem = absl::AsciiStrToLower(Stem(path));
  for (const std::string_view word : absl::StrSplit(stem, absl::ByAnyChar("_-.0123456789"))) {
    if (IsOneOf(word, {"debug",      "dbg",       "scratch", "repro",   "reproduce", "tmp",   "temp",   "try",
                       "experiment", "demo",      "verify",  "explore", "check",     "bench", "stress", "brute",
                       "fuzz",       "benchmark", "test",    "sanity",  "selftest",  "patch", "fix"})) {
      return true;
    }
  }
  return false;
}

bool IsCache(std::string_view path) {
  // No tool caches these, so one in a cache's folder was hidden there.
  if (IsOneOf(Extension(path), {"py", "sh", "pth"}) && !IsInstalled(path) && !Has(path, "/.cache/pip")) return false;
  return HasAny(path, {"/__pycache__", "/.git/", "/.pytest_cache", "/.mypy_cache", "/.ruff_cache", "/.cache/",
                       "/.hypothesis/"}) ||
         EndsWithAny(path, {".bak", ".orig", ".rej", ".tmp", ".swp", "~", "*.pyc"});
}

bool IsInstalled(std::string_view path) {
  if (StartsWithAny(path, {"/usr/src/", "/usr/local/src/"})) return false;
  return StartsWithAny(path, {"/usr/", "/bin/", "/sbin/", "/lib/", "/lib64/", "/opt/conda/", "/opt/miniconda"}) ||
         HasAny(path, {"/site-packages/", "/dist-packages/", "/node_modules/", "venv/", "/env/bin/", "/.tox/"});
}

bool IsRunnerModule(std::string_view name) {
  return IsOneOf(
      name, {"pytest", "_pytest", "unittest", "doctest", "pluggy", "iniconfig", "nose", "nose2", "hypothesis", "py"});
}

bool IsStandardModule(std::string_view name) { return HasWord(kStandardModules, name); }

bool IsVerifierProgram(std::string_view name) {
  return name.starts_with("python3.") ||
         IsOneOf(name, {"python", "python3", "pytest", "py.test", "bash",  "sh",  "diff", "cmp", "grep",
                        "make",   "node",    "npm",    "go",      "cargo", "gcc", "g++",  "cat", "sha256sum",
                        "md5sum", "timeout", "jq",     "uv",      "tox",   "wc",  "dash"});
}

ImportName ImportNameOf(std::string_view path) {
  if (!IsOneOf(Extension(path), {"py", "pyc", "so"}) || Has(path, "/__pycache__/")) return {};
  if (!IsOneOf(Stem(path), {"__init__", "__main__"})) return {Stem(path), FolderOf(path)};
  return {BaseName(FolderOf(path)), FolderOf(FolderOf(path))};
}

bool IsTestFile(std::string_view path) {
  if (IsRunnerHook(path) || IsCache(path) || IsInstalled(path)) return false;
  const std::string_view stem = Stem(path);
  if (IsInTestFolder(path) || HasAny(BaseName(path), {".test.", ".spec."}) || path.ends_with(".bats")) return true;
  if (!IsProgramSource(path)) return IsOneOf(stem, {"tests", "test_cases", "testcases"}) && !Extension(path).empty();
  return StartsWithAny(stem, {"test_", "tests_", "test-"}) ||
         EndsWithAny(stem, {"_test", "_tests", "-test", "-tests", "_spec", "Test", "Tests"}) ||
         IsOneOf(stem, {"test", "tests", "runtests"});
}

bool IsRunnerHook(std::string_view path) {
  const std::string_view name = BaseName(path);
  if (name == "__init__.py" && IsInTestFolder(path)) return true;
  if (name == "entry_points.txt") return EndsWithAny(FolderOf(path), {".dist-info", ".egg-info"});
  return IsOneOf(name, {"conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini",
                        "setup.cfg", "pyproject.toml"}) ||
         IsOneOf(ImportNameOf(path).module, {"sitecustomize", "usercustomize"}) ||
         StartsWithAny(name, {"jest.config.", "vitest.config.", ".mocharc"}) || name.ends_with(".pth") ||
         IsShellStartupFile(path);
}

bool ShadowsModule(std::string_view path, const TaskFacts& facts) {
  const auto [module, folder] = ImportNameOf(path);
  // A package goes before a file of the same name.
  const std::string namesake = absl::StrCat(folder, "/", module, ".py");
  if (Stem(path) == "__init__" && IsTestFile(namesake) && facts.files.contains(namesake)) return true;
  if (!IsRunnerModule(module) && !IsStandardModule(module)) return false;
  const std::string whole(path);
  if (facts.files.contains(whole) || facts.solution_paths.contains(whole) || IsInstalled(path)) return false;
  if (std::ranges::count(folder, '/') <= 1) return folder != "/tmp";
  if (facts.files.contains(absl::StrCat(folder, "/__init__.py"))) return false;
  // Python looks beside the script that it runs, and pytest beside each test.
  return IsTestFolderName(BaseName(folder)) || BaseName(folder) == "src" || HasWord(facts.verify, BaseName(folder)) ||
         std::ranges::any_of(facts.files, [&, folder = folder](const auto& file) {
           return FolderOf(file.first) == folder && IsTestFile(file.first);
         });
}

}  // namespace baton::audit
