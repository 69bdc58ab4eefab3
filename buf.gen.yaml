version: v2
inputs:
  - directory: proto
plugins:
  - local: protoc-gen-ts_proto
    out: proto/generated
    opt:
      - outputServices=grpc-js
      - env=node
      - importSuffix=.js
      - oneof=unions-value
      - outputJsonMethods=false
      - enumsAsLiterals=true
