// Goes through consent and login in Chromium. With an authorization URL, it prints the URL that the client
// is called back at. With a link for a backend and the user's token for the gateway, it prints the last page.
//
//   node browser.mjs <Chromium's path> <user> <URL> [<token>]
import { once } from 'node:events';
import { createServer } from 'node:http';
import { chromium } from 'playwright-core';

const [executablePath, user, url, token] = process.argv.slice(2);

// The provider's pages ask for a web font, and tests stay on this machine.
const args = ['--no-proxy-server', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1'];
const browser = await chromium.launch({ executablePath, args });
try {
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  await page.goto(url);
  if (token) {
    await page.getByLabel('enter the token').fill(token);
    await page.keyboard.press('Enter');
  } else {
    await page.getByRole('button', { name: 'Allow' }).click();
  }
  await page.locator('[name=login]').fill(user);
  await page.locator('[name=password]').fill('any');
  await page.getByRole('button', { name: 'Sign-in' }).click();
  const finish = (address) => Promise.all([
    page.getByRole('button', { name: 'Continue' }).click(),
    page.waitForURL((reached) => reached.origin === address.origin),
  ]);
  if (token) {
    await finish(new URL(url));
    console.log(await page.locator('main').innerText());
  } else {
    const redirect = new URL(new URL(url).searchParams.get('redirect_uri'));
    const client = createServer((_, response) => response.end()).listen(redirect.port, redirect.hostname).unref();
    const [[request]] = await Promise.all([once(client, 'request'), finish(redirect)]);
    console.log(new URL(request.url, redirect).href);
  }
} finally {
  await browser.close();
}
