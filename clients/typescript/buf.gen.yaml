version: v2
clean: true
inputs:
  - directory: ../../proto
plugins:
  - local: protoc-gen-ts_proto
    out: src/gen
    opt:
      - outputServices=grpc-js
      - outputClientImpl=false
      - outputJsonMethods=false
      - useExactTypes=false
      - enumsAsLiterals=true
      - importSuffix=.js
      - esModuleInterop=true
