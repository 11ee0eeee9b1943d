// Uses the console in Chromium: decides on two held calls, of which one arrives while it
// is watching, accepts a change, and looks at every page in both colours and on a phone.
//
//   node console.mjs <Chromium's path> <one-time link> <markup that must stay text> <reviewer token>
import assert from 'node:assert/strict';
import { chromium } from 'playwright-core';

const [executablePath, link, markup, token] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ['--no-proxy-server'] });
try {
  const page = await browser.newPage();
  const violations = [];
  page.on('console', (message) => /Content.Security.Policy/.test(message.text()) && violations.push(message.text()));
  const press = (name) => page.getByRole('button', { name, exact: true }).click();
  const go = (name) => page.getByRole('navigation').getByRole('link', { name }).click();
  const shows = (text) => page.getByText(text).first().waitFor();

  async function look(name) {
    await page.waitForLoadState();
    for (const [colorScheme, width] of [['dark', 375], ['light', 1000]]) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize({ width, height: 470 });
      assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is wider than ${width}`);
      if (process.env.CONSOLE_SCREENSHOTS) await page.screenshot({ path: `${process.env.CONSOLE_SCREENSHOTS}/${name}-${colorScheme}.png`, fullPage: true });
    }
    assert.equal(await page.locator('img').count(), 0, `${name} has markup of others`);
  }

  await page.goto(link);
  await shows('<U+200B>');
  await look('approvals');
  console.log('watching');
  await shows(markup);
  await look('approvals-live');
  await page.getByLabel('Comment').last().fill('not that one');
  await page.keyboard.press('Enter');
  await shows('1 waiting');
  await page.getByLabel('Comment').focus();
  for (const key of ['Tab', 'Tab', 'Enter']) await page.keyboard.press(key);
  await shows('No call is waiting');

  await go('Tools');
  await page.getByRole('heading', { name: markup }).waitFor();
  await shows(`Says ${markup}`);
  await look('tools');
  await page.getByRole('link', { name: 'Review it' }).click();
  assert.match(await page.locator('.added').innerText(), /archive\. <img src=x/);
  assert.match(await page.locator('.removed').innerText(), /Searches the mailbox\./);
  await look('changes');
  await press('Accept');
  await shows('No definition has changed');

  for (const name of ['Backends', 'Activity', 'Account', 'Conversations']) {
    await go(name);
    await page.getByRole('heading', { name, exact: true }).waitFor();
    await look(name.toLowerCase());
  }
  await page.locator('td a').first().click();
  await shows('result ok');
  await look('conversation');

  await press('Log out');
  await page.getByLabel('reviewer token').fill(token);
  await look('login');
  await press('Log in');
  await shows('No call is waiting');
  assert.deepEqual(violations, []);
} finally {
  await browser.close();
}
