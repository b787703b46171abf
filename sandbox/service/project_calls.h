// FnCall for a project. Its pools are shared by all, so a project's view and quota are applied to each request.
#pragma once

#include <memory>
#include <vector>

#include "sandbox/image/store.h"
#include "sandbox/node_service.h"
#include "sandbox/service/keys.h"
#include "sandbox/service/quota.h"

namespace baton::sandbox {

// Wraps the proto::FnCall that is among `services`. `keys` and `tally` must outlive them.
void ScopeFnCallToProjects(std::vector<std::unique_ptr<grpc::Service>>& services, const Keys& keys, Tally& tally,
                           const std::shared_ptr<image::Store>& images);

}  // namespace baton::sandbox
