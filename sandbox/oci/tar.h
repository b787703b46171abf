// Tar files, plain or with gzip, zstd, xz or bzip2. They may be hostile; a bad one is InvalidArgument.
#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sandbox/oci/file_tree.h"
#include "sandbox/oci/streams.h"

namespace baton::oci {

// What is not compressed passes through.
ByteSource Decompressed(ByteSource source);

// Hands over each member's path until `wants_more` says no.
absl::Status ScanTar(const FilePart& tar, absl::FunctionRef<bool(const std::string& path)> wants_more);

// Whether it starts as one, and has a member.
bool IsTar(const FilePart& file);

// Content stays in `tar` where it can be read from there, and otherwise goes to `spool`.
absl::StatusOr<Entries> ReadTar(const FilePart& tar, Spool& spool);

// Everything in it belongs to root.
ByteSource WriteTar(Entries entries);

// InvalidArgument for a file whose name would make it a whiteout in a layer's archive.
absl::Status CheckNotWhiteout(std::string_view path);

}  // namespace baton::oci
