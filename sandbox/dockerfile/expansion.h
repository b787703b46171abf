// Quotes, escapes and variables in a Dockerfile's words.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::dockerfile {

using Variables = std::map<std::string, std::string>;

// InvalidArgument if they are more than a sandbox can be given.
absl::Status CheckSize(const Variables& variables);

// $NAME, ${NAME}, and ${NAME} with one of :- - :+ + :? ? # ## % %% / //. The result is one word.
absl::StatusOr<std::string> ExpandWord(std::string_view word, const Variables& variables, char escape);

// Quotes are ordinary characters here.
absl::StatusOr<std::string> ExpandHeredoc(std::string_view content, const Variables& variables);

}  // namespace baton::dockerfile
