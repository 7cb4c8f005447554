// TD(0) on a random walk, in a client written from service.proto alone.
//
// Start `lrpilot serve`, then run `npm install && node trainer.mjs` in this folder.
// LRPILOT_ADDRESS and LRPILOT_TOKEN name another service.

import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const EPISODES = 2000;
const STATES = 9; // Leaving on the right pays 1, so state s is worth (s + 1) / 10.
const values = new Array(STATES).fill(0);

function trainOneEpisode(rate) {
  for (let state = STATES >> 1; state >= 0 && state < STATES; ) {
    const next = state + (Math.random() < 0.5 ? -1 : 1);
    const target = next === STATES ? 1 : (values[next] ?? 0);
    values[state] += rate * (target - values[state]);
    state = next;
  }
}

const distance = (a, b) => Math.hypot(...a.map((value, index) => value - b[index]));
const truth = values.map((_, state) => (state + 1) / (STATES + 1));

const proto = fileURLToPath(new URL("../../proto/lrpilot/v1/service.proto", import.meta.url));
const { v1 } = grpc.loadPackageDefinition(loadSync(proto, { longs: Number, defaults: true })).lrpilot;
const { LRPILOT_ADDRESS: address = "127.0.0.1:50051", LRPILOT_TOKEN: token } = process.env;
const client = new v1.LearningRateService(address, grpc.credentials.createInsecure());
const metadata = new grpc.Metadata();
if (token) metadata.set("authorization", `Bearer ${token}`);
const call = (method, request) =>
  promisify(client[method]).call(client, request, metadata, { deadline: Date.now() + 5000 });

async function train() {
  const runId = randomUUID();
  const spec = { name: "node-random-walk", rate: 0.3, horizon: EPISODES };
  let { decision } = await call("OpenRun", { runId, spec });
  const stream = client.StepSize(metadata);
  const replies = stream[Symbol.asyncIterator]();
  let anchor = [...values];

  for (let step = 1; step <= EPISODES; step++) {
    const previous = [...values];
    trainOneEpisode(decision.rate);
    const moves = { distance: distance(values, anchor), moved: distance(values, previous) };
    if (decision.anchor === 0) moves.startSpread = 0; // The values began all alike.
    stream.write({ observations: [{ runId, step, anchor: decision.anchor, ...moves }] });
    const [next] = (await replies.next()).value.decisions;
    if (next.error) throw new Error(next.error.message);
    if (next.anchor > decision.anchor) anchor = [...values];
    decision = next;
  }
  stream.end();
  await call("CloseRun", { runId });
}

console.log(`before: ${distance(values, truth).toFixed(3)}`);
await train().catch((error) => {
  console.error(`lrpilot at ${address}: ${error.message}`);
  process.exit(1);
});
console.log(`after: ${distance(values, truth).toFixed(3)}`);
client.close();
