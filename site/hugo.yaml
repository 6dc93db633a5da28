title: Kueue for Tekton
baseURL: /
contentDir: content/en
# The built site works under any path.
relativeURLs: true
disableKinds: [taxonomy, term, rss, sitemap, "404"]
markup:
  highlight: {style: github}
  tableOfContents: {endLevel: 2}
