/** Gets the text out of a file's data. A flaw in the file is thrown as a clause, such as "it is empty". */

import querystring from 'node:querystring';
import { PDFiumLibrary, type PDFiumPage } from '@hyzyla/pdfium';
import { decodeText } from '../../checkpoint/files.js';
import { isBase64, LOOSE_HEADER, repaired } from '../images/data-url.js';

const overLimit = (subject: string, maxBytes: number): Error =>
  new Error(`${subject} is over the limit of ${maxBytes} bytes (--max-file-bytes)`);

function bytesOf(data: string): Buffer {
  const [header = '', parameters = ';base64'] = LOOSE_HEADER.exec(data) ?? [];
  const payload = data.slice(header.length);
  if (!/;\s*base64\s*$/i.test(parameters)) return Buffer.from(querystring.unescape(payload));
  const digits = isBase64(payload) ? payload : repaired(payload);
  if (isBase64(digits)) return Buffer.from(digits, 'base64');
  throw new Error('its data is not base64, and nothing is ever fetched or opened');
}

/** The library closes a page only when it renders one, and an open page keeps all its parsed content. */
function closePage(page: PDFiumPage): void {
  Reflect.get(page, 'module')._FPDF_ClosePage(Reflect.get(page, 'pageIdx'));
}

async function pdfText(bytes: Buffer, maxBytes: number): Promise<string> {
  // Each file gets its own instance, because one that fails in the middle leaves the instance's memory in disorder.
  const library = await PDFiumLibrary.init();
  const pages: string[] = [];
  let size = 0;
  try {
    for (const page of (await library.loadDocument(bytes)).pages()) {
      // PDFium writes U+FFFE for a hyphen at the end of a line, and leaves that line break out.
      const text = page.getText().replaceAll('\ufffe', '-').trim();
      closePage(page);
      if (text !== '') pages.push(text);
      size += Buffer.byteLength(text);
      if (size > maxBytes) break;
    }
  } catch (error) {
    throw new Error(`it is a PDF that does not open (${(error as Error).message})`);
  }
  if (size > maxBytes) throw overLimit('its text', maxBytes);
  if (pages.length === 0) throw new Error('it is a PDF without text, such as a scan');
  return pages.join('\n\n');
}

/** The bytes alone decide on the kind, because clients label files carelessly. */
export async function textOfFile(data: string, maxBytes: number): Promise<string> {
  const bytes = bytesOf(data);
  if (bytes.length > maxBytes) throw overLimit('its size', maxBytes);
  const isPdf = /^\s*%PDF-/.test(bytes.toString('utf8', 0, 1024));
  const text = isPdf ? await pdfText(bytes, maxBytes) : decodeText(bytes);
  if (!isPdf && text.includes('\0')) throw new Error('it is neither text nor a PDF');
  return text.replaceAll('\r\n', '\n');
}
