#pragma once

#include <cstdint>
#include <string>

#include "sandbox/image/manifest.h"

namespace baton::image {

// An EROFS image that holds a layer's folders, links and attributes. If the layer has data, that is its second device.
// The layer has passed CheckEntries. Each machine makes this for itself, so its kernel parses nothing from the store.
std::string MakeErofsIndex(const proto::Layer& layer, uint32_t owner);

// The same for root, as the start of one device that goes on with the layer's data. Its files can be mapped with DAX.
std::string MakeErofsHead(const proto::Layer& layer);

}  // namespace baton::image
