// Each test gets its own server, and fails if a page throws, logs an error, breaks the content security policy or
// asks another host for anything. MILLRACE_CONSOLE=sources tests src/ in place of the bundle in the binary.
import { test as base, expect } from "@playwright/test";
import { Millrace, type ServerOptions } from "./server";

export { expect };

export const test = base.extend<{ serverOptions: ServerOptions; millrace: Millrace }>({
  serverOptions: [{}, { option: true }],

  millrace: async ({ serverOptions }, use) => {
    const millrace = new Millrace(serverOptions);
    try {
      await millrace.start();
      await use(millrace);
    } finally {
      await millrace.dispose();
    }
  },

  baseURL: async ({ millrace }, use) => {
    await use(process.env.MILLRACE_CONSOLE === "sources" ? await millrace.serveSources() : millrace.url);
  },

  context: async ({ context, baseURL }, use) => {
    const faults: string[] = [];
    await context.addInitScript(() =>
      addEventListener("securitypolicyviolation", (event) =>
        console.error(`violated ${event.violatedDirective}`),
      ),
    );
    context.on("weberror", (error) => faults.push(String(error.error().stack)));
    context.on("console", (message) => {
      // The browser logs each API request that is refused or cut off. The pages handle those.
      const fromApi = message.location().url.startsWith(`${baseURL}/api/`);
      if (message.type() === "error" && !fromApi) faults.push(message.text());
    });
    context.on("request", (request) => {
      const url = request.url();
      if (!url.startsWith(`${baseURL}/`) && !/^(data|blob):/.test(url)) faults.push(`requested ${url}`);
    });
    await use(context);
    expect(faults).toEqual([]);
  },
});
