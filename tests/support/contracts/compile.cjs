// Compiles TestUSDC.sol and writes its creation code, in hex, to the file that is named as the argument.
const fs = require("node:fs");
const solc = require("solc");

const input = {
  language: "Solidity",
  sources: { "TestUSDC.sol": { content: fs.readFileSync(`${__dirname}/TestUSDC.sol`, "utf8") } },
  settings: {
    evmVersion: "cancun",
    viaIR: true,
    optimizer: { enabled: true },
    outputSelection: { "TestUSDC.sol": { TestUSDC: ["evm.bytecode.object"] } },
  },
};
const readImport = (path) => ({ contents: fs.readFileSync(require.resolve(path), "utf8") });
const output = JSON.parse(solc.compile(JSON.stringify(input), { import: readImport }));
const errors = (output.errors ?? []).filter((error) => error.severity === "error");
if (errors.length > 0) throw new Error(errors.map((error) => error.formattedMessage).join("\n"));
fs.writeFileSync(process.argv[2], `0x${output.contracts["TestUSDC.sol"].TestUSDC.evm.bytecode.object}`);
