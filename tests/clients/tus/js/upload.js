// Uploads a file with tus-js-client, which does all retrying itself, and prints the blob's id.
// Usage: node upload.js FILE OPTIONS_AS_JSON

import { readFileSync } from 'node:fs';
import { Upload } from 'tus-js-client';

const [file, json] = process.argv.slice(2);
/** @type {ConstructorParameters<typeof Upload>[1]} */
const options = JSON.parse(json);

new Upload(readFileSync(file), {
  ...options,
  onSuccess: ({ lastResponse }) => console.log(lastResponse.getHeader('Pmgate-Id')),
  onError: (error) => {
    console.error(error.message);
    process.exit(1);
  },
}).start();
