/** Writes small PDF files. */
import { deflateSync } from 'node:zlib';

const FONTS =
  '/Font << /Latin << /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >> ' +
  // No font is embedded, so a reader needs Adobe's character maps.
  '/Han << /Type /Font /Subtype /Type0 /BaseFont /STSong-Light /Encoding /GBK-EUC-H /DescendantFonts [<< /Type /Font ' +
  '/Subtype /CIDFontType0 /BaseFont /STSong-Light /CIDSystemInfo << /Registry (Adobe) /Ordering (GB1) /Supplement 2 >> >>] >> >>';

function stream(content: string, members = ''): string {
  const data = deflateSync(Buffer.from(content, 'latin1')).toString('latin1');
  return `<< ${members} /Filter /FlateDecode /Length ${data.length} >>\nstream\n${data}\nendstream`;
}

/** The operators that draw these lines. */
export const lines = (...texts: string[]) =>
  `BT /Latin 12 Tf 14 TL 72 720 Td ${texts.map((text) => `(${text}) Tj T*`).join(' ')} ET`;

/** Each page is given as its operators. A page or a form draws the `n`th of `forms` by `/Fn Do`. */
export function pdf(pages: string[], forms: string[] = []): Buffer {
  const firstPage = 4 + forms.length;
  const objects = [
    '<< /Type /Catalog /Pages 2 0 R >>',
    `<< /Type /Pages /Count ${pages.length} /Kids [${pages.map((_, at) => `${firstPage + 2 * at} 0 R`).join(' ')}] >>`,
    `<< ${FONTS} /XObject << ${forms.map((_, at) => `/F${at} ${4 + at} 0 R`).join(' ')} >> >>`,
    ...forms.map((form) => stream(form, '/Subtype /Form /BBox [0 0 612 792] /Resources 3 0 R')),
    ...pages.flatMap((page, at) => [
      `<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Resources 3 0 R /Contents ${firstPage + 2 * at + 1} 0 R >>`,
      stream(page),
    ]),
  ];
  let file = '%PDF-1.4\n';
  let table = `xref\n0 ${objects.length + 1}\n0000000000 65535 f \n`;
  for (const [at, object] of objects.entries()) {
    table += `${String(file.length).padStart(10, '0')} 00000 n \n`;
    file += `${at + 1} 0 obj\n${object}\nendobj\n`;
  }
  const trailer = `trailer\n<< /Size ${objects.length + 1} /Root 1 0 R >>\nstartxref\n${file.length}\n%%EOF\n`;
  return Buffer.from(file + table + trailer, 'latin1');
}
