"use strict";

// Helpers for all scripts, which html.go concatenates.

const SEVERITIES = ["equal", "differs", "outlier", "mismatch"];

const $ = (selector) => document.querySelector(selector);

// Strings among the children become text nodes, never markup.
function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function createSvgElement(tag, attributes, ...children) {
  const node = document.createElementNS($("#chart svg").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const formatCount = (n) => n.toLocaleString("en-US");
const formatFloat = (x) => (x === null ? "–" : x === 0 ? "0" : x < 1e-4 ? x.toExponential(2) : x.toPrecision(3));

// Returns the children of a name that can wrap after each dot.
const splitAtDots = (name) => name.split(/(?<=\.)/).flatMap((part) => [part, createElement("wbr", {})]);

