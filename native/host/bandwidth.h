#pragma once

namespace rekindle {

// Bytes a second that the threads read from 1 GiB on huge pages, with the best of 1 to 8 streams each.
double measure_bandwidth(int threads);

}  // namespace rekindle
