// baton-parquet FILE LIMIT: prints a Parquet file's first LIMIT rows, or all for 0, as JSON Lines. If it exits 2, its
// last line is the cause. It is a program of its own so that no other command loads Arrow, or can be crashed by a file.
#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>

#include <cstdio>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "base/json.h"

namespace baton {
namespace {

constexpr int64_t kBatchRows = 256;
constexpr int64_t kReadBufferBytes = 1 << 20;

Json CellJson(const arrow::Array& array, int64_t row);

template <typename Array>
const Array& As(const arrow::Array& array) {
  return static_cast<const Array&>(array);
}

Json DataUrl(std::string_view bytes) { return "data:application/octet-stream;base64," + absl::Base64Escape(bytes); }

template <typename List>
Json ListJson(const List& list, int64_t row) {
  Json items = Json::array();
  for (int64_t i = 0; i < list.value_length(row); ++i) {
    items.push_back(CellJson(*list.values(), list.value_offset(row) + i));
  }
  return items;
}

Json MapJson(const arrow::MapArray& map, int64_t row) {
  Json object = Json::object();
  for (int64_t i = map.value_offset(row); i < map.value_offset(row + 1); ++i) {
    const Json key = CellJson(*map.keys(), i);
    object[key.is_string() ? key.get<std::string>() : DumpJson(key)] = CellJson(*map.items(), i);
  }
  return object;
}

Json StructJson(const arrow::StructArray& members, int64_t row) {
  Json object = Json::object();
  for (int i = 0; i < members.num_fields(); ++i) {
    object[members.type()->field(i)->name()] = CellJson(*members.field(i), row);
  }
  return object;
}

Json CellJson(const arrow::Array& array, int64_t row) {
  if (array.IsNull(row)) return nullptr;
  switch (array.type_id()) {
    case arrow::Type::BOOL:
      return As<arrow::BooleanArray>(array).Value(row);
    case arrow::Type::FLOAT:
      return As<arrow::FloatArray>(array).Value(row);
    case arrow::Type::DOUBLE:
      return As<arrow::DoubleArray>(array).Value(row);
    case arrow::Type::STRING:
      return As<arrow::StringArray>(array).GetView(row);
    case arrow::Type::BINARY:
      return DataUrl(As<arrow::BinaryArray>(array).GetView(row));
    case arrow::Type::LIST:
      return ListJson(As<arrow::ListArray>(array), row);
    case arrow::Type::LARGE_LIST:
      return ListJson(As<arrow::LargeListArray>(array), row);
    case arrow::Type::FIXED_SIZE_LIST:
      return ListJson(As<arrow::FixedSizeListArray>(array), row);
    case arrow::Type::MAP:
      return MapJson(As<arrow::MapArray>(array), row);
    case arrow::Type::STRUCT:
      return StructJson(As<arrow::StructArray>(array), row);
    case arrow::Type::DICTIONARY: {
      const auto& coded = As<arrow::DictionaryArray>(array);
      return CellJson(*coded.dictionary(), coded.GetValueIndex(row));
    }
    case arrow::Type::EXTENSION:
      return CellJson(*As<arrow::ExtensionArray>(array).storage(), row);
    default:
      break;
  }
  const std::shared_ptr<arrow::Scalar> scalar = array.GetScalar(row).ValueOrDie();
  if (const auto* bytes = dynamic_cast<const arrow::BaseBinaryScalar*>(scalar.get());
      bytes != nullptr && !arrow::is_string_or_string_view(array.type_id())) {
    return DataUrl(bytes->view());
  }
  // Times and decimals stay text, which loses nothing.
  if (!arrow::is_numeric(array.type_id())) return scalar->ToString();
  return ParseJson(scalar->ToString()).value_or(nullptr);
}

arrow::Status PrintRows(const std::string& path, uint64_t limit) {
  // Neither a whole row group nor a whole column is held, so a limit makes a large file quick to read.
  parquet::ReaderProperties file_properties;
  file_properties.enable_buffered_stream();
  file_properties.set_buffer_size(kReadBufferBytes);
  file_properties.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties properties;
  properties.set_batch_size(kBatchRows);
  properties.set_pre_buffer(false);
  parquet::arrow::FileReaderBuilder builder;
  ARROW_RETURN_NOT_OK(builder.OpenFile(path, /*memory_map=*/false, file_properties));
  ARROW_ASSIGN_OR_RAISE(const auto file, builder.properties(properties)->Build());
  ARROW_ASSIGN_OR_RAISE(const auto batches, file->GetRecordBatchReader());
  for (uint64_t printed = 0;;) {
    ARROW_ASSIGN_OR_RAISE(const auto batch, batches->Next());
    if (batch == nullptr) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(batch->Validate());
    ARROW_ASSIGN_OR_RAISE(const auto rows, batch->ToStructArray());
    for (int64_t row = 0; row < rows->length(); ++row) {
      if (std::puts(DumpJson(StructJson(*rows, row)).c_str()) < 0) return arrow::Status::IOError("cannot print a row");
      if (++printed == limit) return arrow::Status::OK();
    }
  }
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  arrow::Status status = arrow::Status::Invalid("usage: baton-parquet FILE LIMIT");
  try {
    if (uint64_t limit = 0; argc == 3 && absl::SimpleAtoi(argv[2], &limit)) status = baton::PrintRows(argv[1], limit);
  } catch (const std::exception& error) {
    status = arrow::Status::Invalid(error.what());
  }
  if (status.ok()) return 0;
  std::puts(status.message().substr(0, status.message().find('\n')).c_str());
  return 2;
}
