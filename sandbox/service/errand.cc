#include "sandbox/service/errand.h"

#include <utility>

#include "absl/time/clock.h"
#include "base/rpc.h"
#include "base/sha256.h"
#include "base/status.h"
#include "proto/sandbox_blobs.grpc.pb.h"
#include "sandbox/state_folder.h"
#include "storage/blob_store.h"

namespace baton::sandbox {
namespace {

using BlobStub = proto::SandboxBlobs::Stub;

constexpr int kMaxNodesSupplied = 16;

}  // namespace

absl::Status Errand::Send(
    absl::FunctionRef<grpc::Status(const std::shared_ptr<grpc::Channel>&, grpc::ClientContext&)> call) {
  RemoteService& remote = *upstream_.remote;
  ASSIGN_OR_RETURN(const RemoteService::Connection connection, remote.Connect(upstream_.patience));
  const auto context =
      caller_ == nullptr ? std::make_unique<grpc::ClientContext>() : grpc::ClientContext::FromServerContext(*caller_);
  if (caller_ == nullptr) context->set_deadline(absl::ToChronoTime(absl::Now() + absl::Seconds(30)));
  AddKey(*context, upstream_.key);
  context->AddMetadata(kOwnerMetadata, upstream_.owner);
  if (!node_.empty()) context->AddMetadata(kNodeMetadata, node_);
  if (id_is_new_) context->AddMetadata(kNewIdMetadata, "1");
  const absl::Status status = FromGrpc(call(connection.channel, *context));

  const auto& trailers = context->GetServerTrailingMetadata();
  if (const auto named = trailers.find(kNodeMetadata); named != trailers.end()) {
    const std::string_view node(named->second.data(), named->second.size());
    if (IsNodeName(node)) node_ = node;
  }
  // A gateway that is cut off from its nodes still answers, and in these ways.
  if (absl::IsUnavailable(status) || absl::IsResourceExhausted(status)) remote.PassOver(connection.replica);
  return absl::IsUnavailable(status) ? WithContext(status, "the sandbox service at " + remote.addresses()) : status;
}

// A gateway keeps no blobs. It names the node that it has chosen, if that lacks some, and is asked again.
absl::Status Errand::Supply(const std::set<std::string>& ids, absl::FunctionRef<absl::Status()> call) {
  if (ids.empty()) return call();
  for (int round = 0; round <= kMaxNodesSupplied; ++round) {
    const std::string supplied = node_;
    absl::Status loss;
    if (!upstream_.is_gateway || !supplied.empty()) RETURN_IF_ERROR(Upload(ids, loss));
    absl::Status status = call();
    if (!absl::IsDataLoss(status)) return status;
    if (node_ == supplied) return loss.ok() ? status : loss;
  }
  return absl::ResourceExhaustedError(absl::StrCat(kMaxNodesSupplied, " nodes in turn have refused the sandbox"));
}

// A blob that is lost here is left out and noted in `loss`, so that the service deals with it as a node does.
absl::Status Errand::Upload(const std::set<std::string>& ids, absl::Status& loss) {
  proto::BlobIds wanted;
  proto::BlobIds missing;
  wanted.mutable_ids()->Add(ids.begin(), ids.end());
  RETURN_IF_ERROR(Call(&BlobStub::FindMissing, wanted, missing));
  for (const std::string& id : missing.ids()) {
    if (!ids.contains(id)) return absl::InternalError("the sandbox service asked for a blob that is not its business");
    absl::StatusOr<std::string> content = WithContext(BlobStore(upstream_.blobs).Get(id), "cannot read a blob");
    if (const absl::Status& status = content.status(); !status.ok()) {
      const bool is_lost = absl::IsNotFound(status) || absl::IsDataLoss(status) || absl::IsInvalidArgument(status);
      if (!is_lost) return AsOurFailure(status);
      loss.Update(absl::DataLossError(status.message()));
      continue;
    }
    proto::Blob blob;
    proto::BlobId stored;
    blob.set_id(id);
    blob.set_content(*std::move(content));
    RETURN_IF_ERROR(Call(&BlobStub::Put, blob, stored));
  }
  return absl::OkStatus();
}

absl::Status Errand::Download(const std::set<std::string>& ids) {
  const BlobStore blobs(upstream_.blobs);
  for (const std::string& id : ids) {
    absl::StatusOr<std::string> content = blobs.Get(id);
    if (!content.ok()) {
      proto::BlobId wanted;
      proto::Blob blob;
      wanted.set_id(id);
      RETURN_IF_ERROR(Call(&BlobStub::Get, wanted, blob));
      if (Sha256Hex(blob.content()) != id) return absl::DataLossError("the sandbox service sent a damaged blob");
      content = std::move(*blob.mutable_content());
    }
    // Putting one that is here already spares it from collection.
    RETURN_IF_ERROR(AsOurFailure(WithContext(blobs.Put(*content).status(), "cannot record file changes")));
  }
  return absl::OkStatus();
}

}  // namespace baton::sandbox
