add_library(embank_checkpoint STATIC
  checkpoint_files.cc checkpoint_list.cc checkpoints.cc copy_file.cc copy_locations.cc copy_set.cc
  copy_verdict.cc descent.cc job_files.cc pruning.cc purge.cc resharder.cc restore.cc
  restore_checks.cc transfers.cc)
target_link_libraries(embank_checkpoint PUBLIC embank_operations)
