// baton-image: `baton image`.
#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "base/status.h"
#include "tools/image/commands.h"

namespace baton::image {
namespace {

struct Arguments {
  bool json = false;
  std::string source;
  oci::ImportOptions import;
  BuildArguments build;
  std::vector<std::string> names;
  std::string grace = "24h";
};

// Each use takes one word, as it is: CLI11 would otherwise split one such as "[a,b]".
CLI::Option* AddRepeated(CLI::App& command, const char* flag, std::vector<std::string>& values, const char* form,
                         const char* help) {
  return command
      .add_option_function<std::string>(
          flag, [&](const std::string& value) { values.push_back(value); }, help)
      ->trigger_on_parse()
      ->option_text(form);
}

void AddImport(CLI::App& command, Arguments& arguments) {
  oci::ImportOptions& options = arguments.import;
  command.add_option("SOURCE", arguments.source, "A registry reference, a folder, an archive, or - for standard input")
      ->required();
  command.add_option("--name", options.name, "Default: the image's own")->option_text("NAME");
  command.add_option("--platform", options.platform, "Default linux/amd64")->option_text("OS/ARCH");
  command.add_flag("--no-cache", options.fetch_again, "Fetch layers that were imported before, too");
  command.add_option("--prefix", options.prefix, "Put a folder's or a tar file's content under this path")
      ->option_text("PATH");
  AddRepeated(command, "--env", options.environment, "NAME=VALUE", "A variable for its sandboxes; may be repeated");
}

void AddBuild(CLI::App& command, BuildArguments& build) {
  command.add_option("CONTEXT", build.context, "The folder that COPY and ADD read from")->required();
  command.add_option("-f,--file", build.file, "Default CONTEXT/Dockerfile; - for standard input")->option_text("FILE");
  AddRepeated(command, "-t,--name,--tag", build.names, "NAME", "The image's name; may be repeated")->required();
  AddRepeated(command, "--build-arg", build.arguments, "NAME=VALUE", "A value for an ARG; may be repeated");
  command.add_option("--target", build.target, "The stage to build; default the last")->option_text("STAGE");
  command.add_flag("--no-cache", build.no_cache, "Run every step again");
  CLI::Option* allow =
      AddRepeated(command, "--allow", build.allow, "RULE", "Where RUN may connect to; may be repeated; default *");
  command.add_flag("--no-network", build.no_network, "RUN may connect nowhere")->excludes(allow);
  command.add_option("--memory", build.memory_bytes, "For each RUN and its files; default 3/4 of what there is")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false))
      ->option_text("SIZE");
}

int Main(int argc, char** argv) {
  CLI::App app("Images for Baton's sandboxes", "baton");
  CLI::App* image = app.require_subcommand(1)->add_subcommand("image", "Import, build and list sandbox images");
  image->require_subcommand(1);
  Arguments arguments;
  const auto add = [&](const char* name, const char* description) {
    CLI::App* command = image->add_subcommand(name, description);
    command->add_flag("--json", arguments.json, "Print one JSON document");
    return command;
  };
  AddImport(*add("import", "Bring an image, a folder or a tar file into the store"), arguments);
  AddBuild(*add("build", "Run a Dockerfile, with no Docker"), arguments.build);
  add("list", "Show the images that have names");
  add("remove", "Take names away; `gc` then frees the space")->add_option("NAME", arguments.names)->required();
  add("gc", "Delete the images and layers that no name leads to")
      ->add_option("--grace", arguments.grace, "Spare what was added or used this recently; default 24h")
      ->option_text("DURATION");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitBadInput;
  }
  const std::string command = image->get_subcommands().front()->get_name();
  const bool json = arguments.json;
  if (command == "import") return ReportAndExitCode(ImportCommand(arguments.source, arguments.import, json));
  if (command == "build") return ReportAndExitCode(BuildCommand(arguments.build, json));
  if (command == "remove") return ReportAndExitCode(RemoveCommand(arguments.names, json));
  if (command == "gc") return ReportAndExitCode(CollectCommand(arguments.grace, json));
  return ReportAndExitCode(ListCommand(json));
}

}  // namespace
}  // namespace baton::image

int main(int argc, char** argv) { return baton::image::Main(argc, argv); }
