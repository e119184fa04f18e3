byId("scheme").addEventListener("change", ({ target }) => {
  document.documentElement.style.colorScheme = target.value;
});
if (byId("training")) startCurves();
if (byId("samples")) startSamples();
