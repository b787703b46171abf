#include "sandbox/service/project_calls.h"

#include <utility>

#include "base/rpc.h"
#include "base/status.h"
#include "proto/sandbox_session.grpc.pb.h"
#include "sandbox/root.h"
#include "sandbox/service/project_images.h"
#include "sandbox/state_folder.h"

namespace baton::sandbox {
namespace {

// A name means another image to each project, so the pools get ids.
absl::Status ReplaceById(image::Store& images, std::string& name) {
  if (name.empty() || name == kBaseImage || name.starts_with('/')) return absl::OkStatus();
  absl::StatusOr<image::FoundImage> found = images.Find(name);
  if (found.ok()) {
    name = std::move(found->id);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(FindImage(images, {}, name).status());  // For its wording.
  return AsOurFailure(found.status());
}

class ProjectFnCall final : public proto::FnCall::Service {
 public:
  ProjectFnCall(std::unique_ptr<grpc::Service> shared, const Keys& keys, Tally& tally,
                std::shared_ptr<image::Store> images)
      : shared_(std::move(shared)), keys_(keys), tally_(tally), images_(std::move(images)) {}

  grpc::Status Call(grpc::ServerContext* call, const proto::FnCallRequest* request,
                    proto::FnCallReply* reply) override {
    proto::FnCallRequest scoped = *request;
    if (const absl::Status status = Scope(*call, *scoped.mutable_spec()); !status.ok()) return ToGrpc(status);
    return static_cast<proto::FnCall::Service&>(*shared_).Call(call, &scoped, reply);
  }

 private:
  absl::Status Scope(const grpc::ServerContext& call, proto::SandboxSpec& spec) {
    ASSIGN_OR_RETURN(const Principal caller, keys_.Authenticate(call));
    if (spec.layers_size() > kMaxLayers) return BadInput("a sandbox has 1 to ", kMaxLayers, " layers");
    RETURN_IF_ERROR(tally_.AdmitFnCall(caller.project, spec));
    const std::shared_ptr<image::Store> images = ImagesOfProject(images_, caller.project);
    for (std::string& layer : *spec.mutable_layers()) RETURN_IF_ERROR(ReplaceById(*images, layer));
    return ReplaceById(*images, *spec.mutable_image());
  }

  const std::unique_ptr<grpc::Service> shared_;
  const Keys& keys_;
  Tally& tally_;
  const std::shared_ptr<image::Store> images_;
};

}  // namespace

void ScopeFnCallToProjects(std::vector<std::unique_ptr<grpc::Service>>& services, const Keys& keys, Tally& tally,
                           const std::shared_ptr<image::Store>& images) {
  for (std::unique_ptr<grpc::Service>& service : services) {
    if (dynamic_cast<proto::FnCall::Service*>(service.get()) == nullptr) continue;
    service = std::make_unique<ProjectFnCall>(std::move(service), keys, tally, images);
  }
}

}  // namespace baton::sandbox
