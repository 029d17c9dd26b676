// An application built on the AI SDK provider, which the test drives by JSON-RPC on stdio.
import { createInterface } from "node:readline";

const modules = process.env.SPINDLE_NODE_MODULES;
const { createCodexAppServer, createSdkMcpServer, tool } = await import(`${modules}/ai-sdk-provider-codex-cli/dist/index.js`);
const { z } = await import(`${modules}/zod/index.js`);
const send = (message) => console.log(JSON.stringify(message));

// Each server request is forwarded to the test, which responds to it.
let resolveResponse;
function forwardRequest({ method, params }) {
  send({ id: "serverRequest", method, params });
  return new Promise((resolve) => (resolveResponse = resolve));
}

const shout = tool({
  name: "shout",
  description: "Says it louder.",
  parameters: z.object({ text: z.string() }),
  execute: async ({ text }) => text.toUpperCase(),
});

const { inProcessTools, ...settings } = JSON.parse(process.env.SETTINGS);
if (inProcessTools) settings.mcpServers = { ...settings.mcpServers, app: createSdkMcpServer({ name: "app", tools: [shout] }) };

// The provider drops a message that it cannot validate, with only a log line.
const warnings = [];
const recordWarning = (text) => warnings.push(text);

const provider = createCodexAppServer({
  defaultSettings: {
    codexPath: process.env.CODEX_PATH,
    cwd: process.cwd(),
    threadMode: "persistent",
    approvalPolicy: "on-request",
    sandboxPolicy: "read-only",
    connectionTimeoutMs: 60_000,
    logger: { debug() {}, info() {}, warn: recordWarning, error: recordWarning },
    serverRequests: {
      onCommandExecutionApproval: forwardRequest,
      onFileChangeApproval: forwardRequest,
      onMcpElicitation: forwardRequest,
      onToolRequestUserInput: forwardRequest,
      onDynamicToolCall: forwardRequest,
    },
    ...settings,
  },
});

let abort, session;
async function prompt({ text, threadId, image, schema }) {
  abort = new AbortController();
  const content = [{ type: "text", text }];
  if (image) content.push({ type: "file", mediaType: "image/png", data: { type: "data", data: image } });
  const { stream } = await provider("gpt-5.5").doStream({
    prompt: [{ role: "user", content }],
    responseFormat: schema && { type: "json", schema },
    abortSignal: abort.signal,
    providerOptions: { "codex-app-server": { ...(threadId && { threadId }), onSessionCreated: (created) => (session = created) } },
  });
  try {
    for await (const part of stream) {
      send({ method: "part", params: { ...part, text: part.type === "text-delta" ? part.delta : "" } });
      if (part.type === "error") throw part.error;
      if (part.type === "finish" && part.finishReason.unified === "stop" && !abort.signal.aborted && !part.usage.inputTokens.total) {
        throw new Error("the finish part has no input token count");
      }
    }
  } catch (error) {
    if (!abort.signal.aborted) throw error;
  }
  return { threadId: session?.threadId, warnings: warnings.filter((line) => /valid|schema|malformed|unhandled/i.test(line)) };
}

const methods = {
  prompt,
  abort: async () => abort.abort() ?? {},
  inject: async ({ text }) => (await session.injectMessage(text)) ?? {},
  listModels: () => provider.listModels(),
};
for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params, result } = JSON.parse(line);
  if (!method) {
    resolveResponse(result);
    continue;
  }
  methods[method](params).then(
    (result) => send({ id, result }),
    (error) => send({ id, error: { code: -32603, message: String(error) } }),
  );
}
await provider.close();
