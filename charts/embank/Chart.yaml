apiVersion: v2
name: embank
description: A durable parameter server for embedding tables, as one server or a cluster
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.27.0-0"
keywords: [embeddings, parameter-server]
