// `node client.js ADDRESS grpc_service.proto` calls the server with grpc-js, and prints what came
// back as JSON. tests/e2e/api/test_grpc_languages.py checks the report.
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const [address, proto] = process.argv.slice(2);
const definition = loader.loadSync(proto, { keepCase: true, longs: Number });
const { GRPCInferenceService } = grpc.loadPackageDefinition(definition).inference;

const connect = (options) =>
  new GRPCInferenceService(address, grpc.credentials.createInsecure(), {
    "grpc.enable_retries": 0,
    ...options,
  });
const plain = connect();
const zipped = connect({ "grpc.default_compression_algorithm": grpc.compressionAlgorithms.gzip });

const call = (client, method, request, timeoutMs = 60000) =>
  new Promise((resolve, reject) =>
    client[method](request, { deadline: Date.now() + timeoutMs }, (error, response) =>
      error ? reject(error) : resolve(response),
    ),
  );
const tensor = (count) => ({ name: "INPUT0", datatype: "FP32", shape: [count] });
const typed = (model_name, values) => ({
  model_name,
  inputs: [{ ...tensor(values.length), contents: { fp32_contents: values } }],
});
const floats = ({ outputs, raw_output_contents }) =>
  Array.from({ length: outputs[0].shape[0] }, (_, n) => raw_output_contents[0].readFloatLE(4 * n));

// Many times HTTP/2's first window, and within the client's default limit of 4 MiB.
const large = Buffer.alloc(3 << 20).map((_, n) => n % 251);

async function echoes(client) {
  const inputs = [tensor(large.length / 4)];
  const request = { model_name: "echo", inputs, raw_input_contents: [large] };
  return (await call(client, "ModelInfer", request)).raw_output_contents[0].equals(large);
}

async function streamed() {
  const stream = plain.ModelStreamInfer();
  for (const n of [0, 1, 2]) stream.write({ ...typed("double", [n]), id: `${n}` });
  stream.end();
  const answers = {};
  for await (const { infer_response } of stream) answers[infer_response.id] = floats(infer_response);
  return answers;
}

const absent = await call(plain, "ModelInfer", typed("缺", [1])).catch((error) => error);
const late = await call(plain, "ModelInfer", typed("slow", [1]), 50).catch((error) => error);
const [input] = (await call(plain, "ModelMetadata", { name: "double" })).inputs;
const report = {
  ready: (await call(plain, "ServerReady", {})).ready,
  input: [input.name, input.datatype, input.shape],
  typed: floats(await call(plain, "ModelInfer", typed("double", [1.5, -2]))),
  large: await echoes(plain),
  gzip: await echoes(zipped),
  stream: await streamed(),
  absent: [absent.code, absent.details],
  late: late.code,
};
console.log(JSON.stringify(report));
plain.close();
zipped.close();
