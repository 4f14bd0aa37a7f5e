apiVersion: v2
name: gpulens
description: Tells which GPU job is slow or about to die, why, what it costs and what to do.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
