// Compiles the contracts here, and writes the creation code of each, in hex, to the folder that is the argument.
const fs = require("node:fs");
const solc = require("solc");

const files = fs.readdirSync(__dirname).filter((name) => name.endsWith(".sol"));
const forEach = (value) => Object.fromEntries(files.map((name) => [name, value(name)]));
const input = {
  language: "Solidity",
  sources: forEach((name) => ({ content: fs.readFileSync(`${__dirname}/${name}`, "utf8") })),
  settings: {
    evmVersion: "cancun",
    viaIR: true,
    optimizer: { enabled: true },
    outputSelection: forEach(() => ({ "*": ["evm.bytecode.object"] })),
  },
};
const readImport = (path) => ({ contents: fs.readFileSync(require.resolve(path), "utf8") });
const output = JSON.parse(solc.compile(JSON.stringify(input), { import: readImport }));
const errors = (output.errors ?? []).filter((error) => error.severity === "error");
if (errors.length > 0) throw new Error(errors.map((error) => error.formattedMessage).join("\n"));
for (const [name, { evm }] of files.flatMap((file) => Object.entries(output.contracts[file]))) {
  if (evm.bytecode.object) fs.writeFileSync(`${process.argv[2]}/${name}.hex`, `0x${evm.bytecode.object}`);
}
