#pragma once

#include "tensorprobe/compare/finding.h"
#include "tensorprobe/report/page/packer.h"

namespace tensorprobe::page {

// Histograms of a saved tensor and of its counterpart, and maps of where they differ. For a tensor
// on its own, the maps are of its magnitudes. It reads the files twice, in constant memory, and
// throws if it cannot. web/data/pictures.js reads it.
void pack_picture(const Exhibit& exhibit, Packer& out);

}  // namespace tensorprobe::page
