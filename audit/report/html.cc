#include "audit/report/html.h"

#include "absl/log/check.h"
#include "absl/strings/str_replace.h"
#include "audit/report/wording.h"

namespace baton::audit {

void Html::AddUpToSlot(std::string_view& rest) {
  const size_t slot = rest.find("{}");
  CHECK(slot != std::string_view::npos) << "more values than slots";
  markup_ += rest.substr(0, slot);
  rest.remove_prefix(slot + 2);
}

void Html::AddText(std::string_view text) {
  markup_ += absl::StrReplaceAll(Visible(text),
                                 {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

}  // namespace baton::audit
