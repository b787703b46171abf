#pragma once

#include "audit/readers/bytes.h"
#include "audit/readers/record_sink.h"

namespace baton::audit {

// Splits UTF-8 text into records: its documents, however they are laid out in lines, or the elements of a document that
// is, or has, an array of them. After a syntax error it goes on at the next line that opens a record.
void ReadJsonLog(Bytes& text, RecordSink& sink);

}  // namespace baton::audit
