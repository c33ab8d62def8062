// SPDX-License-Identifier: GPL-2.0-or-later
// Names come from guests: they reach the page through text() and attr() only.
"use strict";

const ROW_HEIGHT = 18;
const NARROWEST_FRAME = 0.5;
const NARROWEST_NAME = 24;

const profile = JSON.parse(d3.select("#profile").text());
const graph = d3.select("#graph");
const search = d3.select("#search");

// d3 adds up the leaves, so a frame's own samples become a leaf with no name.
function unpack([name, object, context, samples, ...packed]) {
  const children = packed.map(unpack);
  children.push({ samples: samples - d3.sum(children, (child) => child.samples) });
  return {
    name: profile.texts[name],
    object: profile.texts[object],
    context: profile.contexts[context],
    samples,
    children,
  };
}

const root = unpack(profile.tree);
const frames = d3.layout
  .partition()
  .sort(null)
  .value((node) => node.samples)(root)
  .filter((node) => node.context);
frames.forEach((frame, index) => (frame.id = index));
let focus = root;

function share(samples) {
  return d3.format(".2%")(samples / (root.samples || 1));
}

function describe(frame) {
  const where = [frame.context, frame.object].filter((word) => word && word !== "heading");
  const place = where.length ? ` (${where.join(", ")})` : "";
  return `${frame.name}${place}: ${frame.samples} samples, ${share(frame.samples)}`;
}

function draw() {
  const width = graph.node().clientWidth;
  const x = d3.scale.linear().domain([focus.x, focus.x + focus.dx]).range([0, width]).clamp(true);
  const span = (frame) => x(frame.x + frame.dx) - x(frame.x);
  const visible = frames.filter((frame) => span(frame) >= NARROWEST_FRAME);
  const boxes = graph.selectAll(".frame").data(visible, (frame) => frame.id);

  graph.style("height", `${(d3.max(visible, (frame) => frame.depth) + 1) * ROW_HEIGHT}px`);
  boxes.exit().remove();
  boxes
    .enter()
    .append("div")
    .attr("class", (frame) => `frame ${frame.context}`)
    .attr("title", describe)
    .style("bottom", (frame) => `${frame.depth * ROW_HEIGHT}px`)
    .on("click", zoom)
    .on("mouseover", (frame) => d3.select("#details").text(describe(frame)));
  boxes
    .classed("caller", (frame) => frame.depth < focus.depth)
    .classed("match", (frame) => frame.matches)
    .style("left", (frame) => `${x(frame.x)}px`)
    .style("width", (frame) => `${span(frame)}px`)
    .text((frame) => (span(frame) >= NARROWEST_NAME ? frame.name : ""));
  d3.select("#reset").property("disabled", focus === root);
}

function zoom(frame) {
  focus = frame;
  draw();
}

// A name such as "[kernel]" or "f(" is found as it stands, too.
function matcher(text) {
  try {
    const pattern = new RegExp(text, "i");
    if (!/^\[.*\]$/.test(text)) {
      return (name) => name.includes(text) || pattern.test(name);
    }
  } catch {
    // It is no regular expression.
  }
  return (name) => name.includes(text);
}

function matchedSamples(node) {
  return node.matches ? node.samples : d3.sum(node.children || [], matchedSamples);
}

function find() {
  const text = search.property("value");
  const matches = matcher(text);

  frames.forEach((frame) => (frame.matches = !!text && frame !== root && matches(frame.name)));
  d3.select("#matched").text(text ? `Matched: ${share(matchedSamples(root))}` : "");
  draw();
}

d3.select("#summary").text(profile.summary);
d3.select("#notes").selectAll("li").data(profile.notes).enter().append("li").text(String);
d3.select("#legend")
  .selectAll("span")
  .data(profile.contexts.filter((context) => context !== "heading"))
  .enter()
  .append("span")
  .attr("class", String)
  .text(String);
search.on("input", find);
d3.select("#reset").on("click", () => zoom(root));
d3.select(window)
  .on("resize", draw)
  .on("keydown", () => d3.event.key === "Escape" && zoom(root));
draw();
// A scroll bar may have come, and the roots are at the bottom.
draw();
window.scrollTo(0, document.body.scrollHeight);
