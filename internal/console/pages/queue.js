// Keeps the queue current. Nothing moves under the pointer: new calls come last, and
// those that are gone stay in place, greyed out, so that a click never lands on another call.
const news = document.getElementById('news');
const queue = document.getElementById('queue');

async function refresh() {
  const response = await fetch(location.pathname);
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), 'text/html');
  for (const call of queue.children) call.inert = !fresh.getElementById(call.id);
  queue.append(...[...fresh.getElementById('queue').children].filter((call) => !document.getElementById(call.id)));
  const waiting = queue.querySelectorAll('article:not([inert])').length;
  document.title = (waiting ? `(${waiting}) ` : '') + fresh.title;
  return fresh.getElementById('news').textContent;
}

(async () => {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 1500));
    const text = await refresh().catch(() => 'This list is out of date. Load the page again.');
    if (news.textContent !== text) news.textContent = text;
  }
})();
