#!/usr/bin/env node
// A Node.js plugin that needs only plugin.proto. Run `npm install` here, then load it with:
//   words: {command: [node, /path/to/examples/node/plugin.js]}
const path = require("node:path");
const grpc = require("@grpc/grpc-js");
const protoLoader = require("@grpc/proto-loader");

const definition = protoLoader.loadSync(path.join(__dirname, "../../sdk/wire/plugin.proto"), { enums: String, longs: String });
const { Plugin } = grpc.loadPackageDefinition(definition).spindle.v1;

const handlers = {
  "spindle/start": () => ({ methods: [{ name: "words/count", scope: "none" }] }),
  "spindle/ping": () => ({}),
  "spindle/stop": () => ({}),
  "words/count": ({ text }) => {
    if (typeof text !== "string") throw new Error("text must be a string");
    return { words: text.split(/\s+/).filter(Boolean).length };
  },
};

function handleCall({ id, method, payload }) {
  const reply = (value, failed) => ({ kind: "KIND_REPLY", id, failed, payload: Buffer.from(JSON.stringify(value)) });
  try {
    return reply(handlers[method](JSON.parse(payload ?? "{}")), false);
  } catch (error) {
    return reply({ code: -32600, message: error.message, data: { kind: "invalidParams" } }, true);
  }
}

function link(stream) {
  stream.on("data", ({ frames }) => stream.write({ frames: frames.filter((frame) => frame.kind === "KIND_CALL").map(handleCall) }));
  for (const event of ["end", "cancelled", "error"]) stream.on(event, () => process.exit(0));
}

if (process.env.SPINDLE_PLUGIN !== "spindle") {
  console.error("This is a Spindle plugin: list it in config.yaml.");
  process.exit(1);
}
const socket = path.join(process.env.PLUGIN_UNIX_SOCKET_DIR, "s");
const server = new grpc.Server({ "grpc.max_receive_message_length": -1 });
server.addService(Plugin.service, { link });
server.bindAsync(`unix:${socket}`, grpc.ServerCredentials.createInsecure(), (error) => {
  if (error) throw error;
  console.log(`1|1|unix|${socket}|grpc`);
});
