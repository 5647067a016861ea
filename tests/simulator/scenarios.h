// Scripted simulations: hazards that storms could not judge, and the bugs that storms have found. A
// script goes on meeting its bug when a change to the code gives every seed another course.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace embank::sim {

std::vector<std::string> ScenarioNames();

// The seed varies the timing, the interleaving of threads and the job's updates.
void RunScenario(const std::string& name);

}  // namespace embank::sim
