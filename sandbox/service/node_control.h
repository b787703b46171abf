#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "sandbox/node_service.h"
#include "sandbox/service/keys.h"
#include "sandbox/service/quota.h"

namespace baton::sandbox {

// proto::NodeControl. The node is draining while the file `drain_mark` exists. `keys` and `tally` must outlive it.
std::unique_ptr<grpc::Service> NewNodeControl(std::string name, const Keys& keys, Tally& tally,
                                              std::filesystem::path drain_mark);

}  // namespace baton::sandbox
