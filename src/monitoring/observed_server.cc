#include "src/monitoring/observed_server.h"

#include "src/store/store.h"

namespace embank {

void ObservedServer::Publish(Store& opened) {
  Node* joined = node;
  deployment_ = joined != nullptr ? Deployment::OfCluster(*joined, started)
                                  : Deployment::OfSingleServer(opened, started);
  store = &opened;
}

bool ObservedServer::ready() const {
  return store != nullptr && !stopping && deployment_->HasLease();
}

}  // namespace embank
