// Crawls the origin of each URL with fetch and cheerio. Usage: node run_cheerio.js OUTPUT.jsonl URL...
import { createWriteStream } from "node:fs";
// The slim build parses with htmlparser2, which is faster than the default parse5.
import { load } from "cheerio/slim";

const CONCURRENCY = 64;
const [outputPath, ...startUrls] = process.argv.slice(2);
const output = createWriteStream(outputPath);
// A Set's iterator also visits later additions, so the set is both the queue and the duplicate filter.
const knownUrls = new Set(startUrls);
const frontier = knownUrls.values();
let startedCount = 0;
let activeCount = 0;

async function crawlPage(url) {
  const response = await fetch(url);
  const html = await response.text();
  if (!response.ok || !response.headers.get("content-type")?.includes("html")) return;
  const select = load(html);
  const record = { url, title: select("title").first().text(), heading: select("h1, h2").first().text() };
  output.write(`${JSON.stringify(record)}\n`);
  const prefix = `${new URL(url).origin}/`;
  for (const { attribs } of select("a[href]")) {
    const target = URL.parse(attribs.href, url)?.href;
    if (target?.startsWith(prefix)) knownUrls.add(target.split("#", 1)[0]);
  }
}

function startRequests() {
  while (activeCount < CONCURRENCY && startedCount < knownUrls.size) {
    activeCount++;
    startedCount++;
    const url = frontier.next().value;
    crawlPage(url)
      .catch((error) => console.error(`${url}: ${error}`))
      .finally(() => {
        activeCount--;
        startRequests();
      });
  }
}

startRequests();
