apiVersion: v2
name: standpipe
description: A verified, ordered, replayable copy of AT Protocol records in Kafka
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [atproto, bluesky, kafka]
