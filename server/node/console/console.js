// The console. Text from the server enters the page only as text nodes: nothing here parses HTML.
"use strict";

/**
 * @typedef {{regions: number, closed: number, stored: number, memstore: number, rate: number}} Sums
 * @typedef {{budget: number, resident: number, cache: number?, log: number?, freeDisk: number?, isDiskLow: boolean}} Machine
 * @typedef {{address: string, isMaster: boolean, isActive: boolean, isDraining: boolean, sums: Sums?, problem: string?, machine: Machine?}} ClusterNode
 * @typedef {{name: string, state: string, families: string[], sums: Sums}} TableEntry
 * @typedef {{node: string, kind: string, table: string, detail: string, age: number, duration: number?, failure: string}} Activity
 * @typedef {{node: string, call: string, table: string, row: string, user: string, age: number, duration: number}} SlowRequest
 * @typedef {{node: string, version: string, problem: string?, nodes: ClusterNode[], dead: string[], tables: TableEntry[], activities: Activity[], slow: SlowRequest[]}} Cluster
 * @typedef {{id: string, start: string, server: string, state: string, failure: string?, stored: number, memstore: number, files: number, rate: number}} Region
 * @typedef {{bands: string[], step: number, rates: number[][]}} Heat
 * @typedef {{name: string, attributes: Record<string, string>, stored: number}} Family
 * @typedef {{name: string, state: string, attributes: Record<string, string>, families: Family[], servers: {address: string, sums: Sums}[], regions: Region[], heat: Heat, hottest: {row: string, rate: number, share: number}[]}} Table
 * @typedef {{family: string, qualifier: string, timestamp: string, value: string, cutFrom: number?}} Cell
 * @typedef {{rows: {key: string, cells: Cell[], isCut: boolean}[], next: string?}} Rows
 * @typedef {Node | string} Content
 */

/**
 * A heading, and what an item shows under it. A heading that begins with # is for numbers.
 * @template T
 * @typedef {[string, (item: T) => Content]} Column
 */

const REFRESH_MS = 5000;
const PAGE_LENGTH = 25;
const CHART_WIDTH = 1000;
const SERVER_COLOURS = ["#4e8fc7", "#e0a046", "#5aa87c", "#a482c4", "#cf7483", "#56b1b8", "#9a9a52", "#8a94a0"];
const CLOSED_COLOUR = "#b3261e";

// Words and numbers

/** @type {(count: number) => string} */
const whole = (count) => Math.round(count).toLocaleString("en");

/** @type {(bytes: number | null | undefined) => string} */
function size(bytes) {
  if (bytes === null || bytes === undefined) return "";
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const number = bytes / 1024 ** power;
  return `${number.toFixed(power > 0 && number < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {(ms: number) => string} */
function duration(ms) {
  if (ms < 1000) return `${ms} ms`;
  if (ms < 120e3) return `${(ms / 1000).toFixed(ms < 10e3 ? 1 : 0)} s`;
  return ms < 7200e3 ? `${whole(ms / 60e3)} min` : `${whole(ms / 3600e3)} h`;
}

/** @type {<T>(items: T[], number: (item: T) => number) => number} */
const sum = (items, number) => items.reduce((total, item) => total + number(item), 0);

// Elements

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Content[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @type {(className: string, ...children: Content[]) => HTMLElement} */
const span = (className, ...children) => element("span", { className }, ...children);

/** @type {(className: string, ...children: Content[]) => HTMLElement} */
const box = (className, ...children) => element("div", { className }, ...children);

/** @type {(text: string) => HTMLElement} */
const code = (text) => element("code", {}, text);

/** @type {(key: string) => HTMLElement} */
const startKey = (key) => (key ? code(key) : span("faint", "first key"));

/** @type {(parameters: Record<string, string>) => string} */
const query = (parameters) => new URLSearchParams(parameters).toString().replaceAll("+", "%20");

/** @type {(parameters: Record<string, string>, text: Content) => HTMLAnchorElement} */
const link = (parameters, text) => element("a", { href: `#${query(parameters)}` }, text);

/** @type {(table: string, start: string) => HTMLElement} */
const rowLink = (table, start) => link({ table, view: "rows", start }, startKey(start));

/** @type {(text: string, value: number, max: number) => HTMLElement} */
const gauge = (text, value, max) => span("", text, element("meter", { max: Math.max(max, 1), value }));

/** @type {(title: string, note: string, ...children: Content[]) => HTMLElement} */
const section = (title, note, ...children) =>
  element("section", {}, element("h2", {}, title, element("small", {}, note)), ...children);

/** @type {(wide: HTMLElement) => HTMLElement} */
const half = (wide) => Object.assign(wide, { className: "half" });

/** @type {(figures: [string, Content][]) => HTMLElement} */
function summary(figures) {
  const pairs = figures.map(([name, value]) => box("", element("dt", {}, name), element("dd", {}, value)));
  return element("section", {}, element("dl", {}, ...pairs));
}

/** @type {<T>(items: T[], columns: Column<T>[], ifEmpty: string) => HTMLElement} */
function grid(items, columns, ifEmpty) {
  if (items.length === 0) return element("p", { className: "faint" }, ifEmpty);
  /** @type {(tag: "th" | "td", heading: string, content: Content) => HTMLElement} */
  const cell = (tag, heading, content) => element(tag, { className: heading.startsWith("#") ? "number" : "" }, content);
  const head = element("tr", {}, ...columns.map(([heading]) => cell("th", heading, heading.replace("#", ""))));
  const rows = items.map((item) => element("tr", {}, ...columns.map(([heading, show]) => cell("td", heading, show(item)))));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, ...rows));
}

/** What the user has chosen on this page. It outlasts a refresh. @type {Map<string, string>} */
const choices = new Map();

/** @type {(name: string, value: string, text: string) => HTMLButtonElement} */
function choice(name, value, text) {
  const onclick = () => {
    choices.set(name, value);
    draw();
    document.getElementById(`${name} ${text}`)?.focus();
  };
  return element("button", { id: `${name} ${text}`, onclick }, text);
}

/** The first option is the default. @type {(name: string, options: string[]) => [string, HTMLElement]} */
function options(name, options) {
  const chosen = choices.get(name) ?? options[0];
  const button = (/** @type {string} */ option) =>
    Object.assign(choice(name, option, option), { ariaPressed: String(option === chosen) });
  return [chosen, box("controls", ...options.map(button))];
}

/** @type {<T>(name: string, items: T[], columns: Column<T>[], ifEmpty: string) => HTMLElement[]} */
function paged(name, items, columns, ifEmpty) {
  const chosen = Number(choices.get(name) ?? 0);
  const first = chosen < items.length ? chosen : 0;
  const end = Math.min(first + PAGE_LENGTH, items.length);
  const shown = grid(items.slice(first, end), columns, ifEmpty);
  if (items.length <= PAGE_LENGTH) return [shown];
  const back = Object.assign(choice(name, String(Math.max(0, first - PAGE_LENGTH)), "Previous"), { disabled: first === 0 });
  const on = Object.assign(choice(name, String(end), "Next"), { disabled: end === items.length });
  return [shown, box("controls", back, on, span("faint", `${whole(first + 1)} to ${whole(end)} of ${whole(items.length)}`))];
}

/**
 * Paints a pixel for each unit, and has `describe` fill the caption for the unit under the pointer.
 * @type {(label: string, units: [number, number], cssHeight: number, paint: (pen: CanvasRenderingContext2D) => void,
 *         caption: HTMLElement, describe: (x: number, y: number) => Content[]) => HTMLCanvasElement}
 */
function canvas(label, [width, height], cssHeight, paint, caption, describe) {
  const made = element("canvas", { width, height, role: "img", ariaLabel: label });
  made.style.height = `${cssHeight}px`;
  paint(/** @type {CanvasRenderingContext2D} */ (made.getContext("2d")));
  /** @type {(offset: number, extent: number, units: number) => number} */
  const unit = (offset, extent, units) => Math.max(0, Math.min(units - 1, Math.floor((offset / extent) * units)));
  made.onpointermove = ({ offsetX, offsetY }) =>
    caption.replaceChildren(...describe(unit(offsetX, made.clientWidth, width), unit(offsetY, made.clientHeight, height)));
  return made;
}

// The cluster

/** @type {(node: ClusterNode) => Content} */
function nodeState({ problem, isDraining, machine }) {
  if (problem) return span("bad", problem);
  return machine?.isDiskLow ? span("bad", "disk nearly full") : isDraining ? "draining" : span("good", "up");
}

/** @type {(cluster: Cluster) => HTMLElement[]} */
function clusterPage({ nodes, dead, tables, problem }) {
  const closed = sum(tables, ({ state, sums }) => (state === "enabled" ? sums.closed : 0));
  const down = new Set([...dead, ...nodes.filter((node) => node.problem).map((node) => node.address)]);
  const troubles = [problem && "no master", down.size && `${down.size} down`, closed && `${whole(closed)} not open`].filter(Boolean);
  const largest = Math.max(0, ...tables.map(({ sums }) => sums.stored));
  /** @type {Column<ClusterNode>[]} */
  const nodeColumns = [
    ["Node", (node) => node.address],
    ["Raft", (node) => (node.isActive ? element("strong", {}, "active master") : node.isMaster ? "member" : "")],
    ["State", nodeState],
    ["#Regions", ({ sums }) => (sums ? whole(sums.regions) : "")],
    ["#Requests/s", ({ sums }) => (sums ? whole(sums.rate) : "")],
    ["#HFiles", ({ sums }) => size(sums?.stored)],
    ["#Memstores", ({ sums }) => size(sums?.memstore)],
    ["#Block cache", ({ machine }) => size(machine?.cache)],
    ["#Log", ({ machine }) => size(machine?.log)],
    ["#Memory", ({ machine }) => (machine ? gauge(`${size(machine.resident)} of ${size(machine.budget)}`, machine.resident, machine.budget) : "")],
    ["#Free disk", ({ machine }) => size(machine?.freeDisk)],
  ];
  /** @type {Column<TableEntry>[]} */
  const tableColumns = [
    ["Table", ({ name }) => link({ table: name }, name)],
    ["Families", ({ families }) => families.join(", ")],
    ["State", ({ state, sums }) => (state === "enabled" && sums.closed ? span("bad", `${whole(sums.closed)} not open`) : state)],
    ["#Regions", ({ sums }) => whole(sums.regions)],
    ["#Requests/s", ({ sums }) => whole(sums.rate)],
    ["#Memstores", ({ sums }) => size(sums.memstore)],
    ["#HFiles", ({ sums }) => gauge(size(sums.stored), sums.stored, largest)],
  ];
  const deadNote = dead.length ? [element("p", { className: "bad" }, `Dead: ${dead.join(", ")}`)] : [];
  return [
    summary([
      ["Health", troubles.length ? span("bad", troubles.join(", ")) : span("good", "all well")],
      ["Nodes", whole(nodes.length)],
      ["Tables", whole(tables.length)],
      ["Regions", whole(sum(tables, ({ sums }) => sums.regions))],
      ["Stored", size(sum(tables, ({ sums }) => sums.stored))],
      ["Requests a second", whole(sum(tables, ({ sums }) => sums.rate))],
    ]),
    section("Nodes", "", ...paged("nodes", nodes, nodeColumns, ""), ...deadNote),
    section("Tables", "", ...paged("tables", tables, tableColumns, problem ? "Only the active master knows them." : "There is none yet.")),
  ];
}

/** @type {(cluster: Cluster) => HTMLElement[]} */
function activityPage({ activities, slow }) {
  const [kind, kinds] = options("kind", ["all", "flush", "compaction", "split", "merge", "move", "recovery"]);
  /** @type {Column<Activity>[]} */
  const workColumns = [
    ["Kind", (work) => work.kind],
    ["Table", ({ table }) => link({ table }, table)],
    ["What", ({ detail, failure }) => span("", detail, span("bad", failure && `: ${failure}`))],
    ["Node", (work) => work.node],
    ["#Began", ({ age }) => `${duration(age)} ago`],
    ["#Took", (work) => (work.duration === null ? span("good", "running") : duration(work.duration))],
  ];
  /** @type {Column<SlowRequest>[]} */
  const slowColumns = [
    ["Call", (request) => request.call],
    ["Table", ({ table }) => link({ table }, table)],
    ["Row", ({ table, row }) => rowLink(table, row)],
    ["User", (request) => request.user],
    ["Node", (request) => request.node],
    ["#Began", ({ age }) => `${duration(age)} ago`],
    ["#Took", (request) => duration(request.duration)],
  ];
  const work = activities.filter((work) => kind === "all" || work.kind === kind);
  return [
    section("Background work", "running, then the latest", kinds, ...paged(`work ${kind}`, work, workColumns, "None since the nodes started.")),
    section("Slow requests", "past the setting slow_request", ...paged("slow", slow, slowColumns, "None since the nodes started.")),
  ];
}

// A table

/** @type {(table: Table, server: string) => string} */
function serverColour({ servers }, server) {
  return SERVER_COLOURS[servers.findIndex(({ address }) => address === server) % SERVER_COLOURS.length] ?? CLOSED_COLOUR;
}

/** @type {(table: Table, server: string) => HTMLElement} */
function serverName(table, server) {
  const swatch = span("swatch");
  swatch.style.background = serverColour(table, server);
  return span("", swatch, server || "none");
}

/** Where there are more regions than pixels, a bar shows the greatest of its regions. @type {(table: Table) => HTMLElement} */
function keySpace(table) {
  const { regions } = table;
  const [bars, caption] = [Math.min(regions.length, CHART_WIDTH), box("caption")];
  const [barWidth, gap] = [Math.floor(CHART_WIDTH / bars), bars <= CHART_WIDTH / 5 ? 1 : 0];
  /** @type {(label: string, measure: (region: Region) => number, unit: (most: number) => string) => Content[]} */
  const strip = (label, measure, unit) => {
    const greatest = Array.from({ length: bars }, (_, bar) => {
      const [first, end] = [bar, bar + 1].map((edge) => Math.floor((edge * regions.length) / bars));
      return regions.slice(first, end).reduce((best, region) => (!region.server || (best.server && measure(region) > measure(best)) ? region : best));
    });
    const most = Math.max(1, ...greatest.map(measure));
    /** @type {(pen: CanvasRenderingContext2D) => void} */
    const paint = (pen) =>
      greatest.forEach((region, bar) => {
        const height = 3 + Math.round((53 * measure(region)) / most);
        pen.fillStyle = serverColour(table, region.server);
        pen.fillRect(bar * barWidth, 56 - height, barWidth - gap, height);
      });
    /** @type {(x: number) => Content[]} */
    const describe = (x) => {
      const { id, start, server, stored, memstore, rate } = greatest[Math.floor(x / barWidth)];
      return [`Region ${id} from `, startKey(start), " on ", serverName(table, server), `: ${size(stored + memstore)}, ${whole(rate)} requests/s`];
    };
    return [box("keys", span("", label), span("", `up to ${unit(most)}`)), canvas(`${label} of each region`, [bars * barWidth, 56], 56, paint, caption, describe)];
  };
  const strips = [...strip("Size", ({ stored, memstore }) => stored + memstore, size), ...strip("Requests/s", ({ rate }) => rate, whole)];
  return section("Key space", "a bar for each region, in its server's colour", box("chart", ...strips, box("axis", "first key", span("", "last key")), caption));
}

/** @type {(heat: Heat) => HTMLElement} */
function heatMap({ bands, step, rates }) {
  const [columns, most, caption] = [rates[0].length, Math.max(...rates.flat()), box("caption")];
  if (most === 0) return section("Heat map", "", element("p", { className: "faint" }, "There have been no requests of late."));
  /** @type {(pen: CanvasRenderingContext2D) => void} */
  const paint = (pen) =>
    rates.forEach((band, y) =>
      band.forEach((rate, age) => {
        const heat = Math.sqrt(rate / most);
        pen.fillStyle = `hsl(${42 - 38 * heat} 85% ${58 - 18 * heat}% / ${rate && 0.12 + 0.88 * heat})`;
        pen.fillRect(columns - 1 - age, y, 1, 1);
      }),
    );
  /** @type {(x: number, y: number) => Content[]} */
  const describe = (x, y) => ["From ", startKey(bands[y]), `, ${duration((columns - x) * step)} ago: ${whole(rates[y][columns - 1 - x])} requests/s`];
  const labels = Math.min(7, bands.length);
  const keys = Array.from({ length: labels }, (_, label) => startKey(bands[Math.round((label * (bands.length - 1)) / Math.max(1, labels - 1))]));
  const map = canvas("Requests by key and time", [columns, bands.length], 240, paint, caption, describe);
  const axis = box("axis", `${duration(columns * step)} ago`, span("", "now"));
  return section("Heat map", `keys against time; the darkest is ${whole(most)} requests/s`, box("chart", box("keys", ...keys), map, axis, caption));
}

/** @type {(attributes: Record<string, string>) => HTMLElement} */
const attributeList = (attributes) => code(Object.entries(attributes).map((pair) => pair.join("=")).join(" "));

/** @type {(table: Table) => HTMLElement[]} */
function tablePage(table) {
  const { name, regions, families, servers, hottest } = table;
  const stored = sum(regions, (region) => region.stored);
  const [order, orders] = options("order", ["by key", "largest", "busiest", "not open"]);
  const listed = regions.filter((region) => order !== "not open" || region.state !== "open");
  if (order === "largest") listed.sort((a, b) => b.stored + b.memstore - a.stored - a.memstore);
  if (order === "busiest") listed.sort((a, b) => b.rate - a.rate);
  /** @type {Column<Region>[]} */
  const regionColumns = [
    ["Region", (region) => region.id],
    ["From", ({ start }) => rowLink(name, start)],
    ["Server", ({ server }) => serverName(table, server)],
    ["State", ({ state, failure }) => (failure ? span("bad", failure) : state)],
    ["#Requests/s", ({ rate }) => whole(rate)],
    ["#Memstores", ({ memstore }) => size(memstore)],
    ["#Files", ({ files }) => whole(files)],
    ["#HFiles", (region) => size(region.stored)],
  ];
  /** @type {Column<Family>[]} */
  const familyColumns = [
    ["Family", (family) => code(family.name)],
    ["Attributes", (family) => attributeList(family.attributes)],
    ["#HFiles", (family) => gauge(size(family.stored), family.stored, stored)],
  ];
  /** @type {Column<Table["servers"][0]>[]} */
  const serverColumns = [
    ["Server", ({ address }) => serverName(table, address)],
    ["#Regions", ({ sums }) => whole(sums.regions)],
    ["#Requests/s", ({ sums }) => whole(sums.rate)],
    ["#Memstores", ({ sums }) => size(sums.memstore)],
    ["#HFiles", ({ sums }) => gauge(size(sums.stored), sums.stored, stored)],
  ];
  /** @type {Column<Table["hottest"][0]>[]} */
  const hotColumns = [
    ["Row", ({ row }) => rowLink(name, row)],
    ["#Requests/s", ({ rate }) => whole(rate)],
    ["#Share", ({ share }) => gauge(`${(100 * share).toFixed(1)}%`, share * 100, hottest[0].share * 100)],
  ];
  const schema = section("Schema", "", ...paged("families", families, familyColumns, ""), element("p", {}, attributeList(table.attributes)));
  return [
    summary([
      ["Table", name],
      ["State", table.state],
      ["Regions", whole(regions.length)],
      ["HFiles", size(stored)],
      ["Memstores", size(sum(regions, (region) => region.memstore))],
      ["Requests a second", whole(sum(regions, (region) => region.rate))],
    ]),
    keySpace(table),
    heatMap(table.heat),
    half(schema),
    half(section("Servers", "", ...paged("servers", servers, serverColumns, "No region is open."))),
    section("Hottest rows", "of the last minute, from a sample", grid(hottest, hotColumns, "No row stands out.")),
    section("Regions", "", orders, ...paged(`regions ${order}`, listed, regionColumns, "None.")),
  ];
}

// Rows

/** @type {(timestamp: string) => HTMLElement} */
function shownTime(timestamp) {
  const time = new Date(Number(timestamp));
  const isLikelyATime = time.getUTCFullYear() > 1980 && time.getUTCFullYear() < 2200;
  return element("span", { title: timestamp }, isLikelyATime ? time.toISOString().replace("T", " ") : timestamp);
}

/** @type {(page: Rows, place: {table: string, start: string, versions: string}) => HTMLElement[]} */
function rowsPage({ rows, next }, place) {
  const go = (/** @type {Record<string, string>} */ change) => (location.hash = query({ ...place, view: "rows", ...change }));
  const start = element("input", { value: place.start, placeholder: "first key; \\xFF for a byte", spellcheck: false });
  const counts = ["1", "3", "10", "100"].map((count) => element("option", { selected: count === place.versions }, count));
  const versions = element("select", {}, ...counts);
  const form = element("form", {}, element("label", {}, "From ", start), element("label", {}, "Versions ", versions), element("button", {}, "Show"));
  form.onsubmit = versions.onchange = (event) => {
    event.preventDefault();
    go({ start: start.value, versions: versions.value });
  };
  const lines = rows.flatMap((row) => row.cells.map((cell, index) => ({ row, cell, above: row.cells.at(index - 1), isFirst: index === 0 })));
  /** @type {Column<(typeof lines)[0]>[]} */
  const columns = [
    ["Row", ({ row, isFirst }) => (isFirst ? span("", code(row.key), span("faint", row.isCut ? " (has more cells)" : "")) : "")],
    ["Column", ({ cell, above, isFirst }) => (!isFirst && above?.family === cell.family && above.qualifier === cell.qualifier ? "" : code(`${cell.family}:${cell.qualifier}`))],
    ["Value", ({ cell }) => span("", code(cell.value), span("faint", cell.cutFrom ? ` … of ${size(cell.cutFrom)}` : ""))],
    ["#Timestamp", ({ cell }) => shownTime(cell.timestamp)],
  ];
  const more = element("button", { disabled: next === null, onclick: () => go({ start: next ?? "" }) }, "Next rows");
  return [section("Rows", "", form, grid(lines, columns, "There is no row from here on."), box("controls", more))];
}

// Fetching and drawing

/** @type {(selector: string) => HTMLElement} */
const part = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {(text: string?) => void} */
function showProblem(text) {
  Object.assign(part("#problem"), { textContent: text, hidden: !text });
}

/** Makes the page from the latest data. @type {() => HTMLElement[]} */
let render = () => [];
/** Ends the fetching for the page before. */
let visit = new AbortController();

function draw() {
  part("main").replaceChildren(...render());
}

/** @type {(name: string, parameters: Record<string, string>, signal: AbortSignal) => Promise<unknown>} */
async function fetchData(name, parameters, signal) {
  // A password in the page's address would make the browser refuse a relative one.
  const response = await fetch(`${location.origin}${location.pathname}data/${name}?${query(parameters)}`, { signal });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Gives the way to make the page, and what is wrong. @type {(place: Record<string, string>, signal: AbortSignal) => Promise<[typeof render, string | null]>} */
async function load({ table, view, start = "", versions = "1" }, signal) {
  if (!table) {
    const cluster = /** @type {Cluster} */ (await fetchData("cluster", {}, signal));
    part("#origin").textContent = `${cluster.node}, version ${cluster.version}`;
    return [() => (view === "activity" ? activityPage : clusterPage)(cluster), cluster.problem];
  }
  if (view === "rows") {
    const rows = /** @type {Rows} */ (await fetchData("rows", { name: table, start, versions }, signal));
    return [() => rowsPage(rows, { table, start, versions }), null];
  }
  const data = /** @type {Table} */ (await fetchData("table", { name: table }, signal));
  return [() => tablePage(data), null];
}

/** @type {(place: Record<string, string>) => void} */
function showPlace({ table = "", view = "" }) {
  const pages = [["", "", "Cluster"], ["", "activity", "Activity"], ...(table ? [[table, "", table], [table, "rows", "Rows"]] : [])];
  const links = pages.map(([ofTable, ofView, text]) =>
    Object.assign(link({ table: ofTable, view: ofView }, text), { ariaCurrent: ofTable === table && ofView === view ? "page" : null }),
  );
  part("nav").replaceChildren(...links);
  document.title = table ? `${table} · widecol` : "widecol";
}

/** A refresh would take away what the user is selecting, pointing at or has the keyboard on. @type {() => boolean} */
const isInUse = () => Boolean(getSelection()?.toString() || document.querySelector("canvas:hover, main :focus-visible"));

async function follow() {
  visit.abort();
  const [{ signal }, place] = [(visit = new AbortController()), Object.fromEntries(new URLSearchParams(location.hash.slice(1)))];
  choices.clear();
  showPlace(place);
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    if (isFirst || !(document.hidden || isInUse())) {
      const [next, problem] = await load(place, signal).catch(
        (/** @type {Error} */ error) => /** @type {[typeof render, string]} */ ([isFirst ? () => [] : render, error.message]),
      );
      if (signal.aborted) return;
      render = next;
      showProblem(problem);
      draw();
    }
    if (place.view === "rows") return;
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

addEventListener("hashchange", follow);
follow();
