find_package(Boost CONFIG REQUIRED COMPONENTS context)

add_executable(embank_simulator
  fiber.cc scheduler.cc rocksdb_env.cc disk.cc network.cc model.cc
  setup.cc machine.cc peer_links.cc world.cc calls.cc update_sender.cc job.cc checkpointer.cc
  serving.cc operator.cc faults.cc storms.cc scenarios.cc seed_process.cc main.cc
  ../support/faulty_drive.cc ../support/memory_etcd.cc ../support/rot.cc)
target_compile_options(embank_simulator PRIVATE -O1)
target_link_libraries(embank_simulator PRIVATE
  embank_allocator embank_checkpoint embank_follower embank_monitoring
  absl::failure_signal_handler Boost::context CLI11::CLI11 PkgConfig::RocksDB)
# Its parser takes as long to compile as all the rest.
set_source_files_properties(main.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The sanitizers make it several times slower, so they get fewer faults and seeds.
if(EMBANK_SANITIZE)
  add_test(NAME Simulator.Storms COMMAND embank_simulator --faults 200 --jobs 1)
  add_test(NAME Simulator.Scenarios COMMAND embank_simulator --scenario all --seeds 20 --jobs 1)
  return()
endif()
add_test(NAME Simulator.Storms COMMAND embank_simulator --faults 2000 --jobs 1)
add_test(NAME Simulator.Scenarios COMMAND embank_simulator --scenario all --jobs 1)
add_test(NAME Simulator.OneSeedGivesOneTrace
  COMMAND sh -c "for run in 1 2; do \"$0\" --seeds 3 --jobs 1 --trace >trace$run; done && cmp trace1 trace2"
    $<TARGET_FILE:embank_simulator>)
