// The headline, totals, suggested command and settings of one view.

async function copyCode() {
  const code = $("#suggestion pre");
  try {
    await navigator.clipboard.writeText(code.textContent);
    $("#copyStatus").textContent = "Copied";
  } catch {
    // A page that is served over HTTP has no clipboard API.
    getSelection().selectAllChildren(code);
    $("#copyStatus").textContent = document.execCommand("copy") ? "Copied" : "Selected; press Ctrl+C to copy";
  }
}

function showSummary(view) {
  $("#b").textContent = view.label;
  $("#outcome").textContent = view.outcome;
  $("#outcome").classList.toggle("mismatch", view.hasWarning);
  $("#statusCounts").textContent = view.statusCounts;
  $("#totals").replaceChildren(...view.totals.map(([term, value]) => createElement("div", {}, createElement("dt", {}, term), createElement("dd", {}, value))));
  $("#caveat").textContent = view.caveat;

  $("#suggestion").hidden = !view.code;
  $("#suggestion p").textContent = view.suggestion;
  $("#suggestion pre").textContent = view.code;
  $("#copy").textContent = view.isCommand ? "Copy command" : "Copy patterns";
  $("#copy").onclick = copyCode;
  $("#copyStatus").textContent = "";

  $("#settings").hidden = view.settings.length === 0;
  $("#settings tbody").replaceChildren();
  for (const [key, ...values] of view.settings) {
    $("#settings tbody").append(createElement("tr", {},
      createElement("th", { scope: "row" }, ...splitAtDots(key)), ...values.map((text) => createElement("td", {}, text || "(absent)"))));
  }
}

