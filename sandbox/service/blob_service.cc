#include "sandbox/service/blob_service.h"

#include <grpcpp/server_context.h>

#include <utility>

#include "base/memory.h"
#include "base/rpc.h"
#include "base/sha256.h"
#include "base/status.h"
#include "proto/sandbox_blobs.grpc.pb.h"

namespace baton::sandbox {
namespace {

constexpr size_t kMaxBlobBytes = size_t{256} << 20;
constexpr int kMaxBlobIds = 100'000;

class BlobService final : public proto::SandboxBlobs::Service {
 public:
  explicit BlobService(OwnerFinder find_owner) : find_owner_(std::move(find_owner)) {}

  grpc::Status FindMissing(grpc::ServerContext* context, const proto::BlobIds* request,
                           proto::BlobIds* reply) override {
    return Answer(*context, [&](Owner& owner) {
      if (request->ids_size() > kMaxBlobIds) return BadInput("a call names at most ", kMaxBlobIds, " blobs");
      for (const std::string& id : request->ids()) {
        if (owner.blobs().Get(id).ok()) {
          owner.KeepBlob(id);
        } else {
          reply->add_ids(id);
        }
      }
      return absl::OkStatus();
    });
  }

  grpc::Status Put(grpc::ServerContext* context, const proto::Blob* request, proto::BlobId* reply) override {
    return Answer(*context, [&](Owner& owner) {
      const std::string& content = request->content();
      if (content.size() > kMaxBlobBytes) return BadInput("a blob holds at most ", ByteSizeText(kMaxBlobBytes));
      if (Sha256Hex(content) != request->id()) return absl::DataLossError("the blob does not match its id");
      reply->set_id(request->id());
      return AsOurFailure(WithContext(owner.blobs().Put(content).status(), "the service cannot store a blob"));
    });
  }

  grpc::Status Get(grpc::ServerContext* context, const proto::BlobId* request, proto::Blob* reply) override {
    return Answer(*context, [&](Owner& owner) {
      absl::StatusOr<std::string> content = owner.blobs().Get(request->id());
      if (absl::IsNotFound(content.status())) return absl::DataLossError("the service has no blob " + request->id());
      if (absl::IsInvalidArgument(content.status()) || absl::IsDataLoss(content.status())) return content.status();
      RETURN_IF_ERROR(AsOurFailure(content.status()));
      reply->set_id(request->id());
      reply->set_content(*std::move(content));
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status Answer(const grpc::ServerContext& context, const std::function<absl::Status(Owner&)>& call) {
    const absl::StatusOr<std::shared_ptr<Owner>> owner = find_owner_(context);
    return ToGrpc(owner.ok() ? call(**owner) : owner.status());
  }

  const OwnerFinder find_owner_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewBlobService(OwnerFinder find_owner) {
  return std::make_unique<BlobService>(std::move(find_owner));
}

}  // namespace baton::sandbox
