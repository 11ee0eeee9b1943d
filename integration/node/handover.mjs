// The client that the conformance suite starts. It posts the scenario to the Go test, which answers once it has played it.
const [test, url] = process.argv.slice(2);
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? '{}');
await fetch(test, { method: 'POST', body: JSON.stringify({ url, context }) });
