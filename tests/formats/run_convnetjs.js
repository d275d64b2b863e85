// Reads a list of jobs from standard input, and writes a list of results.
// A job has `defs` for makeLayers or a saved `model`, and flat `inputs`.
// Its result has the net's JSON and its flat outputs.
const convnetjs = require(require("path").join(process.argv[2], "convnetjs"));
console.log = () => {};

let state = 1; // ConvNetJS takes no seed
Math.random = () => (state = (state * 48271) % 2147483647) / 2147483647;

function run(job) {
  const net = new convnetjs.Net();
  if (job.model) {
    net.fromJSON(job.model);
  } else {
    net.makeLayers(job.defs);
    for (const layer of net.layers.filter((layer) => job.random_biases && layer.biases)) {
      layer.biases.w.forEach((_, i) => (layer.biases.w[i] = Math.random() - 0.3));
    }
  }
  const { out_sx, out_sy, out_depth } = net.layers[0];
  const outputs = job.inputs.map((values) => {
    const vol = new convnetjs.Vol(out_sx, out_sy, out_depth, 0);
    vol.w.set(values);
    return Array.from(net.forward(vol).w);
  });
  return { model: net.toJSON(), outputs };
}

const jobs = JSON.parse(require("fs").readFileSync(0, "utf8"));
process.stdout.write(JSON.stringify(jobs.map(run)));
